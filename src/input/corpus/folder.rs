//! Which files of a folder belong to a corpus.

use crate::input::data::has_extension;
use crate::wording::file_name;
use anyhow::{Context, Result};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Folders of a source tree that hold no one's writing.
const GENERATED_FOLDERS: &[&str] = &["node_modules", "target", "__pycache__"];
/// What the hub and its `datasets` library put beside a data set's rows.
const DATA_SET_PAPERS: &[&str] = &[
    "README.md",
    "dataset_infos.json",
    "dataset_info.json",
    "state.json",
];

fn is_passed_over(name: &str, is_folder: bool) -> bool {
    name.starts_with('.') || (is_folder && GENERATED_FOLDERS.contains(&name))
}

/// Whether [`files_in`] would give this file.
pub fn is_read_from(file: &Path, folder: &Path) -> bool {
    let Ok(below) = file.strip_prefix(folder) else {
        return false;
    };
    !below
        .ancestors()
        .any(|part| part.file_name().is_some() && is_passed_over(&file_name(part), part != below))
}

/// Every file below `folder`, by name, but for hidden and generated ones.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_content = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !is_passed_over(
                &entry.file_name().to_string_lossy(),
                entry.file_type().is_dir(),
            )
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_content)
    {
        let path = entry
            .with_context(|| format!("cannot list {}", folder.display()))?
            .into_path();
        if path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Takes out the card and the other papers of a folder that holds a data set, and returns their names.
pub fn remove_data_set_papers(files: &mut Vec<PathBuf>) -> Vec<String> {
    let is_paper = |path: &PathBuf| DATA_SET_PAPERS.contains(&file_name(path).as_str());
    let contents = files.iter().filter(|path| !is_paper(path));
    let (parquet, others): (Vec<_>, Vec<_>) =
        contents.partition(|path| has_extension(path, &["parquet"]));
    let bytes_of = |paths: Vec<&PathBuf>| paths.into_iter().map(|path| size_of(path)).sum::<u64>();
    let is_mostly_parquet = bytes_of(parquet) > bytes_of(others);
    let has_json_rows = files
        .iter()
        .any(|path| !is_paper(path) && has_extension(path, &["json", "jsonl", "ndjson"]));
    let has_only_rows = files
        .iter()
        .all(|path| is_paper(path) || !has_extension(path, &["md", "txt"]));
    let has_card = files
        .iter()
        .any(|path| is_paper(path) && opens_with_front_matter(path));
    if !(is_mostly_parquet || (has_json_rows && has_only_rows && has_card)) {
        return Vec::new();
    }
    files
        .extract_if(.., |path| is_paper(path))
        .map(|path| file_name(&path))
        .collect()
}

pub fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn opens_with_front_matter(path: &Path) -> bool {
    let mut start = [0; 3];
    std::fs::File::open(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && start == *b"---"
}
