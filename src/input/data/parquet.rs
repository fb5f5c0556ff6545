//! The rows of a Parquet file, as the JSON that they stand for.

use super::Item;
use crate::wording::size;
use anyhow::{Context, Result, anyhow, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::{Value, json};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// What a row counts as besides its text, so that countless empty rows are refused too.
const ROW_BYTES: u64 = 16;

pub fn is_parquet(path: &Path) -> bool {
    let mut magic = [0; 5];
    // Peeking into a pipe would take bytes out of it.
    let is_read = path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok();
    // A page's header follows the magic, which sets the file apart from a text that opens with it.
    super::has_extension(path, &["parquet"]) || (is_read && magic == *b"PAR1\x15")
}

/// The rows and their size, which may be at most `limit` bytes.
pub fn items(path: &Path, limit: u64) -> Result<(Vec<Item>, u64)> {
    let file = File::open(path)
        .with_context(|| format!("cannot read {}; check the path", path.display()))?;
    // The reader panics on some types that it does not know, and on some damage.
    let rows = std::panic::catch_unwind(|| read_rows(file, limit));
    let rows = rows.unwrap_or_else(|_| {
        Err(anyhow!(
            "it is damaged or holds an unusual type; save it as JSONL"
        ))
    });
    rows.with_context(|| path.display().to_string())
}

fn read_rows(file: File, limit: u64) -> Result<(Vec<Item>, u64)> {
    let damaged = "it is not a whole Parquet file; download it again";
    let too_large = || {
        format!(
            "its rows are larger than the limit of {}; use a part of it",
            size(limit)
        )
    };
    let reader = SerializedFileReader::new(file).context(damaged)?;
    let stored: i64 = reader
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size())
        .sum();
    ensure!(stored as u64 <= 2 * limit, too_large());
    let mut items = Vec::new();
    let mut bytes = 0;
    for (number, row) in (1..).zip(reader.get_row_iter(None).context(damaged)?) {
        crate::interrupt::check()?;
        let mut value = row_as_json(&row.context(damaged)?);
        bytes += ROW_BYTES + drop_nulls(&mut value);
        ensure!(bytes <= limit, too_large());
        items.push(Item {
            place: format!("row {number}"),
            value,
        });
    }
    Ok((items, bytes))
}

fn row_as_json(row: &Row) -> Value {
    row.get_column_iter()
        .map(|(name, field)| (name, field_as_json(field)))
        .collect()
}

/// Some writers leave text untyped, and the reader's own conversion would turn that into base64.
fn field_as_json(field: &Field) -> Value {
    match field {
        Field::Bytes(bytes) => bytes
            .as_utf8()
            .map_or_else(|_| json!({ "bytes": bytes.len() }), Value::from),
        Field::Group(row) => row_as_json(row),
        Field::ListInternal(list) => list.elements().iter().map(field_as_json).collect(),
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .map(|(key, value)| (key_of(key), field_as_json(value)))
            .collect(),
        scalar => scalar.to_json_value(),
    }
}

fn key_of(field: &Field) -> String {
    match field_as_json(field) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A column has the fields of all its rows, and is null in each that a row lacks. Returns the bytes of text.
fn drop_nulls(value: &mut Value) -> u64 {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().map(drop_nulls).sum()
        }
        Value::Array(items) => items.iter_mut().map(|item| 1 + drop_nulls(item)).sum(),
        Value::String(text) => text.len() as u64,
        _ => 0,
    }
}
