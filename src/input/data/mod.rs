//! Data files: JSON, JSONL and Parquet, in the layouts that chat data sets use.
//!
//! A file becomes items, and an item becomes a text or a conversation. Each field is taken out of
//! its item as it is read, so whatever is left over can be reported.

mod calls;
mod content;
mod fields;
pub mod json;
pub mod layouts;
pub mod literal;
mod message;
pub mod parquet;
pub mod release_1;
pub mod table;

pub use calls::read_calls;
pub use fields::{Fields, Leftovers, holds_text};
pub use message::read_messages;

use serde_json::Value;
use std::fmt;
use std::path::Path;

/// The extensions of JSON, whether it is one value or one value a line.
pub const JSON_EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson"];
/// The extensions of tables. Their columns are read only in a task's file.
pub const TABLE_EXTENSIONS: &[&str] = &["csv", "tsv"];

/// One row of a data file.
#[derive(Debug)]
pub struct Item {
    pub place: Place,
    pub value: Value,
}

/// Where an item stands in its file, counted from 1.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// It stands by itself, and starts on this line.
    Line(usize),
    /// It is a member of a JSON list.
    InList(usize),
    /// It is a row of a table.
    Row(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(number) => write!(out, "line {number}"),
            Self::InList(number) => write!(out, "item {number}"),
            Self::Row(number) => write!(out, "row {number}"),
        }
    }
}

/// Whether the path has one of these extensions, in any letter case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let Some(found) = path.extension() else {
        return false;
    };
    extensions
        .iter()
        .any(|extension| found.eq_ignore_ascii_case(extension))
}
