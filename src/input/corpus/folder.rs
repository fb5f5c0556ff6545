//! Which files of a folder belong to a corpus.

use crate::disk;
use crate::input::data::{JSON_EXTENSIONS, has_extension};
use crate::wording::file_name;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// Folders of a source tree that hold no one's writing.
const GENERATED_FOLDERS: &[&str] = &["node_modules", "target", "__pycache__"];
/// The files that the hub and its `datasets` library put beside a data set's rows, to describe it.
const DESCRIPTIONS: &[&str] = &[
    "README.md",
    "dataset_infos.json",
    "dataset_info.json",
    "state.json",
];

/// Every file below `folder`, in order of name, but for hidden and generated ones.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(is_walked) {
        let entry = entry.with_context(|| format!("cannot list {}", folder.display()))?;
        let path = entry.into_path();
        if path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Whether this file would be read if `folder` were given as a corpus. It need not exist yet.
pub fn is_read_from(file: &Path, folder: &Path) -> bool {
    let Ok(relative) = file.strip_prefix(folder) else {
        return false;
    };
    for path in relative.ancestors() {
        let is_folder = path != relative;
        if let Some(name) = path.file_name()
            && is_passed_over(&name.to_string_lossy(), is_folder)
        {
            return false;
        }
    }
    true
}

/// The folder that the user named is walked whatever its name.
fn is_walked(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_folder = entry.file_type().is_dir();
    entry.depth() == 0 || !is_passed_over(&name, is_folder)
}

fn is_passed_over(name: &str, is_folder: bool) -> bool {
    let is_hidden = name.starts_with('.');
    let is_generated = is_folder && GENERATED_FOLDERS.contains(&name);
    is_hidden || is_generated
}

/// If the files are a data set, takes out those that only describe it, and returns their names.
pub fn remove_data_set_descriptions(files: &mut Vec<PathBuf>) -> Vec<String> {
    if !are_data_set(files) {
        return Vec::new();
    }
    files
        .extract_if(.., |path| is_description(path))
        .map(|path| file_name(&path))
        .collect()
}

fn is_description(path: &Path) -> bool {
    DESCRIPTIONS.contains(&file_name(path).as_str())
}

/// A data set is mostly Parquet, or else JSON under a card, with no prose beside it.
fn are_data_set(files: &[PathBuf]) -> bool {
    let (descriptions, contents): (Vec<&Path>, Vec<&Path>) = files
        .iter()
        .map(PathBuf::as_path)
        .partition(|path| is_description(path));
    if is_mostly_parquet(&contents) {
        return true;
    }
    let has_any = |extensions| contents.iter().any(|path| has_extension(path, extensions));
    let has_json = has_any(JSON_EXTENSIONS);
    let has_prose = has_any(&["md", "txt"]);
    let has_card = descriptions.into_iter().any(opens_with_front_matter);
    has_json && has_card && !has_prose
}

fn is_mostly_parquet(files: &[&Path]) -> bool {
    let mut parquet_bytes = 0;
    let mut other_bytes = 0;
    for path in files {
        if has_extension(path, &["parquet"]) {
            parquet_bytes += size_of(path);
        } else {
            other_bytes += size_of(path);
        }
    }
    parquet_bytes > other_bytes
}

/// A data set's card opens with YAML between lines of dashes, which other READMEs seldom do.
fn opens_with_front_matter(path: &Path) -> bool {
    disk::opens_with(path, b"---")
}

/// A file's size in bytes, or 0 if that cannot be read.
pub fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
