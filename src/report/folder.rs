//! The folder of `--out`, and which of its files are refract's own.
//!
//! A hidden list there gives the hash of each file that was written, so that a file of the user's is never
//! taken for one of them, whatever its name.

use crate::disk::{self, digest};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LIST_FILE: &str = ".refract-files.json";
/// The kind of result that a run's record is, which is also its file's stem.
pub const RUN: &str = "run";
/// A file changed this long after its record was not written with it.
const WRITING_TIME: Duration = Duration::from_secs(300);

/// One file to write.
pub struct OutputFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl OutputFile {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            name: name.into(),
            bytes: bytes.into(),
        }
    }
}

/// For each kind of result in the folder, its files' names and hashes.
type List = BTreeMap<String, BTreeMap<String, String>>;

/// Writes one `kind` of result, and removes the files of an earlier one that were not written again.
pub fn write(folder: &Path, kind: &str, files: Vec<OutputFile>) -> Result<()> {
    let mut list = read_list(folder);
    let earlier = list.remove(kind).unwrap_or_default();
    let mut written = BTreeMap::new();
    for file in files {
        disk::write(&folder.join(&file.name), &file.bytes)?;
        written.insert(file.name, digest::of_bytes(file.bytes));
    }
    list.insert(kind.into(), written);
    for (name, hash) in earlier {
        let path = folder.join(&name);
        let is_wanted = list.values().any(|files| files.contains_key(&name));
        if !is_wanted && is_unchanged(&path, &hash) {
            std::fs::remove_file(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    disk::write(
        &folder.join(LIST_FILE),
        serde_json::to_string_pretty(&list)? + "\n",
    )
}

fn read_list(folder: &Path) -> List {
    let mut list: List =
        disk::text::read_json(&folder.join(LIST_FILE), 1 << 20).unwrap_or_default();
    // A name from a list that was edited must not lead out of the folder.
    for files in list.values_mut() {
        files.retain(|name, _| {
            Path::new(name)
                .file_name()
                .is_some_and(|bare| bare == name.as_str())
        });
    }
    if !list.contains_key(RUN) {
        list.extend(files_of_unlisted_run(folder).map(|files| (RUN.into(), files)));
    }
    list
}

/// The first release kept no list. Its files are those that its record gives, written along with it.
fn files_of_unlisted_run(folder: &Path) -> Option<BTreeMap<String, String>> {
    let modified = |path: &Path| {
        std::fs::metadata(path)
            .and_then(|meta| meta.modified())
            .ok()
    };
    let record_path = folder.join(format!("{RUN}.json"));
    let latest = modified(&record_path)? + WRITING_TIME;
    let earliest = modified(&record_path)? - WRITING_TIME;
    modified(&folder.join("report.html"))?;
    let record = crate::record::load(&record_path).ok()?;
    let mut files = BTreeMap::new();
    for file in super::files(&record).ok()? {
        let path = folder.join(&file.name);
        if modified(&path).is_some_and(|time| (earliest..=latest).contains(&time)) {
            files.insert(file.name, digest::of_bytes(std::fs::read(path).ok()?));
        }
    }
    Some(files)
}

fn is_unchanged(path: &Path, hash: &str) -> bool {
    std::fs::read(path).is_ok_and(|bytes| digest::of_bytes(bytes) == hash)
}

/// Tells the files that refract wrote from all others.
#[derive(Default)]
pub struct OwnFiles {
    /// For each folder that was looked at, the listed names that are still as they were written.
    by_folder: HashMap<PathBuf, BTreeSet<String>>,
}

impl OwnFiles {
    pub fn contains(&mut self, path: &Path) -> bool {
        let folder = disk::folder_of(path);
        let names = self.by_folder.entry(folder.into()).or_insert_with(|| {
            let listed = read_list(folder).into_values().flatten();
            listed
                .filter(|(name, hash)| is_unchanged(&folder.join(name), hash))
                .map(|(name, _)| name)
                .collect()
        });
        names.contains(&crate::wording::file_name(path))
            || opens_like_an_output(path)
            || is_frame_beside_record(path)
    }
}

/// For a folder that was copied without its hidden list. `prompts` is left out, since users name files so too.
fn is_frame_beside_record(path: &Path) -> bool {
    let frames = crate::pattern!(r"^(variants|chunks|tokens|comparison)\.(csv|parquet)$");
    let mut records = ["run.json", "comparison.json"].into_iter();
    frames.is_match(&crate::wording::file_name(path))
        && records.any(|record| opens_like_an_output(&path.with_file_name(record)))
}

/// For what single flags write: pages, records, reports, profiles, reference files and states.
fn opens_like_an_output(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read = std::fs::File::open(path)
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .is_ok();
    let start = String::from_utf8_lossy(&start);
    let is_our_json = crate::pattern!(r#"\A\{\s*"schema":\s*"refract\."#).is_match(&start);
    is_read
        && (is_our_json
            || start.starts_with("RFRT")
            || start.starts_with(crate::document::html::OPENING))
}
