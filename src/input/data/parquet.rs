//! The rows of a Parquet file, as the JSON that they stand for.

use super::{Item, Place, has_extension};
use crate::disk;
use crate::wording::size;
use anyhow::{Context, Result, anyhow, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::{Value, json};
use std::fs::File;
use std::path::Path;

/// Parquet's magic, and the first byte of the page header that follows it. That byte sets the file
/// apart from a text that opens with the same four characters.
const OPENING: [u8; 5] = *b"PAR1\x15";
/// What a row counts as besides its text, so that countless empty rows are refused too.
const ROW_BYTES: u64 = 16;
/// The size that a file declares holds more than its text, so it may be this many times the limit.
const DECLARED_SIZE_ALLOWANCE: u64 = 2;
const DAMAGED: &str = "it is not a whole Parquet file; download it again";

/// The rows of one file.
pub struct Rows {
    pub items: Vec<Item>,
    /// What they count as against a limit on size: mostly the bytes of their text.
    pub bytes: u64,
}

/// Whether the file is named as Parquet, or opens as Parquet does.
pub fn is_parquet(path: &Path) -> bool {
    has_extension(path, &["parquet"]) || opens_as_parquet(path)
}

fn opens_as_parquet(path: &Path) -> bool {
    // Peeking into a pipe would take bytes out of it.
    path.is_file() && disk::opens_with(path, &OPENING)
}

/// Reads all the rows, which may hold at most `limit` bytes.
pub fn items(path: &Path, limit: u64) -> Result<Rows> {
    let file = File::open(path)
        .with_context(|| format!("cannot read {}; check the path", path.display()))?;
    // The reader panics on some types that it does not know, and on some damage.
    let rows = match std::panic::catch_unwind(|| read_rows(file, limit)) {
        Ok(rows) => rows,
        Err(_) => Err(anyhow!(
            "it is damaged or holds an unusual type; save it as JSONL"
        )),
    };
    rows.with_context(|| path.display().to_string())
}

fn read_rows(file: File, limit: u64) -> Result<Rows> {
    let reader = SerializedFileReader::new(file).context(DAMAGED)?;
    let groups = reader.metadata().row_groups();
    let declared_bytes: i64 = groups.iter().map(|group| group.total_byte_size()).sum();
    ensure!(
        declared_bytes as u64 <= DECLARED_SIZE_ALLOWANCE * limit,
        too_large(limit)
    );

    check_dictionaries(&reader).context(DAMAGED)?;
    let rows = reader.get_row_iter(None).context(DAMAGED)?;
    let mut items = Vec::new();
    let mut bytes = 0;
    for (number, row) in (1..).zip(rows) {
        crate::interrupt::check()?;
        let mut value = row_as_json(&row.context(DAMAGED)?);
        bytes += ROW_BYTES + drop_nulls_and_measure(&mut value);
        ensure!(bytes <= limit, too_large(limit));
        items.push(Item {
            place: Place::Row(number),
            value,
        });
    }
    Ok(Rows { items, bytes })
}

/// The reader makes room for all the values that a dictionary claims, and aborts if there is none.
fn check_dictionaries(reader: &SerializedFileReader<File>) -> Result<()> {
    for index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(index)?;
        for column in 0..group.num_columns() {
            for page in group.get_column_page_reader(column)? {
                let page = page?;
                ensure!(
                    !page.is_dictionary_page() || page.num_values() as usize <= page.buffer().len(),
                    "a dictionary claims more values than it has bytes"
                );
            }
        }
    }
    Ok(())
}

fn too_large(limit: u64) -> String {
    format!(
        "its rows are larger than the limit of {}; use a part of it",
        size(limit)
    )
}

fn row_as_json(row: &Row) -> Value {
    row.get_column_iter()
        .map(|(name, field)| (name, field_as_json(field)))
        .collect()
}

/// Some writers leave text untyped, and the reader's own conversion would turn that into base64.
fn field_as_json(field: &Field) -> Value {
    match field {
        Field::Bytes(bytes) => match bytes.as_utf8() {
            Ok(text) => text.into(),
            Err(_) => json!({ "bytes": bytes.len() }),
        },
        Field::Group(row) => row_as_json(row),
        Field::ListInternal(list) => list.elements().iter().map(field_as_json).collect(),
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .map(|(key, value)| (field_as_key(key), field_as_json(value)))
            .collect(),
        scalar => scalar.to_json_value(),
    }
}

fn field_as_key(field: &Field) -> String {
    match field_as_json(field) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A column has the fields of all its rows, and is null in each that a row lacks. This drops
/// those, and returns the bytes of the text that is left, plus one for each member of a list.
fn drop_nulls_and_measure(value: &mut Value) -> u64 {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().map(drop_nulls_and_measure).sum()
        }
        Value::Array(members) => {
            let text_bytes: u64 = members.iter_mut().map(drop_nulls_and_measure).sum();
            text_bytes + members.len() as u64
        }
        Value::String(text) => text.len() as u64,
        _ => 0,
    }
}
