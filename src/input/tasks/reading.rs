//! From the values of `--task` to tasks.

use super::embedded::Embedded;
use super::hub::Dataset;
use super::{Body, Item, TaskFile, TaskSource, bfcl, choice, written};
use crate::disk::{self, text};
use crate::input::data::{self, Fields, Leftovers, TABLE_EXTENSIONS, has_extension};
use crate::input::data::{json, literal, parquet, table};
use crate::spec::config::with_home;
use crate::wording::{file_name, shortened};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;
const MAX_ITEMS: usize = 200_000;
const QUOTED_COLUMNS_CHARACTERS: usize = 200;

/// Whether a value of `--task` is a path, and not a name on the hub or of an embedded task.
pub fn names_a_file(typed: &str) -> bool {
    matches!(
        (Embedded::named(typed), Dataset::named(typed)),
        (Ok(None), Ok(None))
    )
}

/// Reads each task. Whatever is ignored in one is told in `warnings`.
pub fn read_all(named: &[String], warnings: &mut Vec<String>) -> Result<Vec<TaskSource>> {
    let paths = Vec::from_iter(named.iter().map(|name| PathBuf::from(with_home(name))));
    let is_others_answers = |path: &Path| {
        let mut places = paths
            .iter()
            .flat_map(|other| bfcl::places_of_answers(other));
        let is_in_place = places.any(|place| disk::is_same_file(&place, path));
        is_in_place && read_rows(path).is_ok_and(|rows| bfcl::are_answers(&columns_of(&rows)))
    };

    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    for (name, path) in named.iter().zip(&paths) {
        if !seen.insert(name) || is_others_answers(path) {
            continue;
        }
        if let Some(kinds) = Embedded::named(name)? {
            sources.extend(kinds.into_iter().map(TaskSource::Embedded));
        } else if let Some(dataset) = Dataset::named(name)? {
            let fetched = dataset.fetch()?;
            sources.push(TaskSource::File(TaskFile {
                name: fetched.name,
                source: name.clone(),
                items: read_files(&fetched.files, warnings)?,
            }));
        } else {
            sources.push(TaskSource::File(TaskFile {
                name: file_name(&path.with_extension("")),
                source: file_name(path),
                items: read_files(std::slice::from_ref(path), warnings)?,
            }));
        }
    }
    Ok(sources)
}

/// The items of the files that one task is split into.
fn read_files(files: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Item>> {
    let mut items: Vec<Item> = Vec::new();
    for file in files {
        let mut rows = read_rows(file)?;
        if bfcl::lacks_answers(&columns_of(&rows)) {
            bfcl::join_answers(&mut rows, read_answers(file)?);
        }
        let read = items_of(rows, &file_name(file), warnings);
        for mut item in read.with_context(|| file.display().to_string())? {
            item.index = items.len();
            items.push(item);
        }
        ensure!(
            items.len() <= MAX_ITEMS,
            "{} holds more than the limit of {MAX_ITEMS} items; use a part of it",
            file.display()
        );
    }
    Ok(items)
}

fn read_rows(path: &Path) -> Result<Vec<data::Item>> {
    ensure!(
        !path.is_dir(),
        "{} is a folder; give --task a file",
        path.display()
    );
    if parquet::is_parquet(path) {
        return Ok(parquet::items(path, MAX_BYTES)?.items);
    }
    let text = text::read(path, MAX_BYTES)?;
    let rows = if has_extension(path, TABLE_EXTENSIONS) {
        table::items(&text)
    } else {
        json::items(&text)
    };
    rows.with_context(|| path.display().to_string())
}

fn read_answers(questions: &Path) -> Result<Vec<data::Item>> {
    let [beside, below] = bfcl::places_of_answers(questions);
    match [&beside, &below].into_iter().find(|place| place.is_file()) {
        Some(answers) => read_rows(answers),
        None => bail!(
            "{} has tools but no right calls; put its answers in {} or {}",
            questions.display(),
            beside.display(),
            below.display()
        ),
    }
}

/// The keys that any row has, as [`Fields`] spells them.
fn columns_of(rows: &[data::Item]) -> BTreeSet<String> {
    let objects = rows.iter().filter_map(|row| row.value.as_object());
    let keys = objects.flat_map(|object| object.keys());
    keys.map(|key| key.trim().to_lowercase()).collect()
}

#[derive(Clone, Copy)]
enum Layout {
    Choice(choice::Layout),
    Bfcl,
    Written,
}

impl Layout {
    fn of(columns: &BTreeSet<String>) -> Option<Self> {
        if let Some(layout) = choice::Layout::of(columns) {
            return Some(Self::Choice(layout));
        }
        if bfcl::has_its_columns(columns) {
            return Some(Self::Bfcl);
        }
        let mut keys = written::EXPECTING_KEYS.iter();
        keys.any(|key| columns.contains(*key))
            .then_some(Self::Written)
    }

    fn read(self, fields: &mut Fields) -> Result<Body> {
        match self {
            Self::Choice(layout) => layout.read(fields).map(Body::Choice),
            Self::Bfcl => bfcl::read(fields).map(Body::Written),
            Self::Written => written::read(fields).map(Body::Written),
        }
    }

    /// A data set's further columns are known to say nothing, but a user's may be misspelt.
    fn is_users_own(self) -> bool {
        matches!(self, Self::Written | Self::Choice(choice::Layout::Plain))
    }
}

/// One item for each row of the file that messages call `file`.
pub fn items_of(
    rows: Vec<data::Item>,
    file: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Item>> {
    let Some(first) = rows.first() else {
        bail!("it holds no items")
    };
    let columns = columns_of(&rows);
    let layout = Layout::of(&columns).with_context(|| {
        let found = Vec::from_iter(columns.iter().map(String::as_str)).join(", ");
        format!(
            "{}: its columns ({}) are no task's; give `question`, `choices` and `answer`, or \
             `prompt` and one of `{}`",
            first.place,
            shortened(&found, QUOTED_COLUMNS_CHARACTERS),
            written::EXPECTING_KEYS.join("`, `")
        )
    })?;

    let mut items = Vec::new();
    let mut leftovers = Leftovers::default();
    for (index, row) in rows.into_iter().enumerate() {
        let Value::Object(object) = row.value else {
            bail!("{}: it must be an object", row.place)
        };
        let mut fields = Fields::of(object);
        items.push(Item {
            index,
            location: format!("{file}: {}", row.place),
            body: layout.read(&mut fields).context(row.place)?,
        });
        fields.take_label("id");
        if layout.is_users_own() {
            leftovers.add(fields);
        }
    }
    warnings.extend(leftovers.warning(file));
    Ok(items)
}

pub(super) fn required_text(fields: &mut Fields, key: &str) -> Result<String> {
    let text = fields.take_text(&[key])?;
    text.with_context(|| format!("it has no `{key}`"))
}

/// A table holds a list or an object as text, in JSON's spelling or in Python's.
pub(super) fn nested(value: Value) -> Value {
    value.as_str().and_then(literal::parse).unwrap_or(value)
}
