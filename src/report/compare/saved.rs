//! Reads the runs that are to be compared, and names each.

use crate::compat::Foreign;
use crate::disk::text;
use crate::record::{self, Record};
use crate::report::folder::RECORD_FILE;
use crate::wording::{file_name, without_home};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub struct SavedRun {
    pub name: String,
    pub contents: Contents,
}

pub enum Contents {
    Ours(Box<Record>),
    Foreign(Foreign),
}

pub fn read_all(files: &[PathBuf]) -> Result<Vec<SavedRun>> {
    let mut runs = Vec::new();
    for file in files {
        let mut name = short_name(file);
        let namesakes = files.iter().filter(|other| short_name(other) == name);
        if namesakes.count() > 1 {
            name = without_home(&file.to_string_lossy());
        }
        runs.push(SavedRun {
            name,
            contents: read(file)?,
        });
    }
    Ok(runs)
}

fn read(file: &Path) -> Result<Contents> {
    let json = text::read(file, record::MAX_BYTES)?;
    if let Some(report) = Foreign::parse(&json) {
        return Ok(Contents::Foreign(report));
    }
    let record = record::parse(&json).with_context(|| file.display().to_string())?;
    Ok(Contents::Ours(Box::new(record)))
}

/// A `run.json` goes by its folder, and any other file by its stem.
fn short_name(file: &Path) -> String {
    match file.parent() {
        Some(folder) if file.ends_with(RECORD_FILE) && folder.file_name().is_some() => {
            file_name(folder)
        }
        _ => file_name(&file.with_extension("")),
    }
}
