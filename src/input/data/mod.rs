//! Data files: JSON, JSONL and Parquet, in the layouts that chat data sets use.
//!
//! A file becomes items, and an item becomes a text or a conversation. Each field is taken out of its item
//! as it is read, so whatever is left over can be reported.

mod fields;
pub mod json;
pub mod layouts;
mod message;
pub mod parquet;
pub mod release_1;

pub use fields::{Fields, Leftovers, holds_text};
pub use message::read_messages;

use serde_json::Value;
use std::path::Path;

/// One row of a data file.
#[derive(Debug)]
pub struct Item {
    /// Where it stands, such as `line 3`.
    pub place: String,
    pub value: Value,
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| {
        extensions
            .iter()
            .any(|extension| found.eq_ignore_ascii_case(extension))
    })
}
