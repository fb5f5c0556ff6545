//! How this process was started, for the record.

use crate::record::Sources;
use crate::wording::{command_line, without_home};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

static SOURCES: OnceLock<Sources> = OnceLock::new();

/// `words` are those that were typed, and then those that a config stands for.
pub fn remember(words: &[OsString], inputs: &[PathBuf]) {
    let mut local_files = Vec::from_iter(inputs.iter().map(|path| as_recorded(path)));
    local_files.sort();
    local_files.dedup();
    SOURCES.get_or_init(|| Sources {
        command: Some(as_command(without_config(words))),
        local_files,
        ..Sources::default()
    });
}

/// Its command and its files.
pub fn sources() -> Sources {
    SOURCES.get().cloned().unwrap_or_default()
}

pub fn as_recorded(path: &Path) -> String {
    without_home(&path.to_string_lossy())
}

pub fn typed_command() -> String {
    as_command(std::env::args_os())
}

fn without_config(words: &[OsString]) -> Vec<OsString> {
    let mut kept = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if word == "--config" {
            words.next();
        } else if !word.to_string_lossy().starts_with("--config=") {
            kept.push(word.clone());
        }
    }
    kept
}

fn as_command(words: impl IntoIterator<Item = OsString>) -> String {
    let arguments = words
        .into_iter()
        .skip(1)
        .map(|word| without_home(&word.to_string_lossy()));
    command_line(["refract".to_string()].into_iter().chain(arguments))
}
