//! The folder of `--out`, and which of its files are refract's own.
//!
//! A hidden list there gives the hash of each file that was written, so that a file of the user's
//! is never taken for one of them, whatever its name.

use crate::disk::{self, digest};
use crate::wording::file_name;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LIST_FILE: &str = ".refract-files.json";
const MAX_LIST_BYTES: u64 = 1 << 20;
/// The kind of result that a run's record is, which is also its file's stem.
pub const RUN: &str = "run";
/// The names of a run's record and of its page.
pub const RECORD_FILE: &str = "run.json";
pub const PAGE_FILE: &str = "report.html";
/// A pattern for the names of a run's data frames.
pub const FRAMES: &str =
    r"(variants|chunks|prompts|tokens|samples|task-results|task-items)\.(csv|parquet)";
/// A file that changed longer than this before or after its record was not written with it.
const WRITING_TIME: Duration = Duration::from_secs(300);
/// How much of a file is read to tell whether refract wrote it.
const OPENING_BYTES: u64 = 256;
/// How every one of refract's binary formats starts.
const MAGIC_PREFIX: &str = "RFRT";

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

/// The hash of each file, by its name.
type Hashes = BTreeMap<String, String>;
/// The files of each kind of result in the folder.
type List = BTreeMap<String, Hashes>;

/// Writes one `kind` of result, and removes the files of an earlier one that were not written
/// again.
pub fn write(folder: &Path, kind: &str, files: Vec<OutputFile>) -> Result<()> {
    let mut list = read_list(folder);
    let earlier = list.remove(kind).unwrap_or_default();
    let mut written = Hashes::new();
    for file in files {
        disk::write(&folder.join(&file.name), &file.bytes)?;
        written.insert(file.name, digest::of_bytes(file.bytes));
    }
    list.insert(kind.into(), written);
    remove_stale(folder, &earlier, &list)?;

    let json = serde_json::to_string_pretty(&list)? + "\n";
    disk::write(&folder.join(LIST_FILE), json)
}

/// Removes the `earlier` files that are no longer listed, except those that the user has changed.
fn remove_stale(folder: &Path, earlier: &Hashes, list: &List) -> Result<()> {
    for (name, hash) in earlier {
        let path = folder.join(name);
        let is_listed = list.values().any(|files| files.contains_key(name));
        if !is_listed && is_unchanged(&path, hash) {
            std::fs::remove_file(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}

/// A list that is missing or damaged counts as empty.
fn read_list(folder: &Path) -> List {
    let path = folder.join(LIST_FILE);
    let mut list: List = disk::text::read_json(&path, MAX_LIST_BYTES).unwrap_or_default();
    // A name from a list that was edited must not lead out of the folder.
    for files in list.values_mut() {
        files.retain(|name, _| is_bare_name(name));
    }
    if !list.contains_key(RUN)
        && let Some(files) = files_of_unlisted_run(folder)
    {
        list.insert(RUN.into(), files);
    }
    list
}

fn is_bare_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref())
}

/// The first release kept no list. Its files are those that its record gives, if they were written
/// along with it.
fn files_of_unlisted_run(folder: &Path) -> Option<Hashes> {
    let record_path = folder.join(RECORD_FILE);
    let recorded_at = time_of_change(&record_path)?;
    let while_writing = recorded_at - WRITING_TIME..=recorded_at + WRITING_TIME;
    // A record without its page did not come from `--out`.
    time_of_change(&folder.join(PAGE_FILE))?;

    let record = crate::record::load(&record_path).ok()?;
    let mut files = Hashes::new();
    for file in super::files(&record).ok()? {
        let path = folder.join(&file.name);
        if time_of_change(&path).is_some_and(|time| while_writing.contains(&time)) {
            let bytes = std::fs::read(path).ok()?;
            files.insert(file.name, digest::of_bytes(bytes));
        }
    }
    Some(files)
}

fn time_of_change(path: &Path) -> Option<SystemTime> {
    std::fs::metadata(path).ok()?.modified().ok()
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
    /// Whether refract wrote the file, going by its folder's list or else by the file itself.
    pub fn contains(&mut self, path: &Path) -> bool {
        self.is_listed(path) || opens_like_an_output(path) || is_frame_beside_record(path)
    }

    fn is_listed(&mut self, path: &Path) -> bool {
        let folder = disk::folder_of(path);
        let entry = self.by_folder.entry(folder.into());
        let names = entry.or_insert_with(|| unchanged_names(folder));
        names.contains(&file_name(path))
    }
}

/// The names of the listed files that are still as they were written.
fn unchanged_names(folder: &Path) -> BTreeSet<String> {
    let listed = read_list(folder).into_values().flatten();
    listed
        .filter(|(name, hash)| is_unchanged(&folder.join(name), hash))
        .map(|(name, _)| name)
        .collect()
}

/// Recognises a frame in a folder that was copied without its hidden list. `prompts` is left out,
/// since users name files so too.
fn is_frame_beside_record(path: &Path) -> bool {
    let frame_name = crate::pattern!(&format!(r"^({FRAMES}|comparison\.(csv|parquet))$"));
    let name = file_name(path);
    let is_frame = frame_name.is_match(&name) && !name.starts_with("prompts.");
    let has_beside_it = |record| opens_like_an_output(&path.with_file_name(record));
    is_frame && (has_beside_it(RECORD_FILE) || has_beside_it("comparison.json"))
}

/// Recognises what single flags write: pages, records, reports, profiles, reference files and
/// states.
fn opens_like_an_output(path: &Path) -> bool {
    let Ok(opening) = read_opening(path) else {
        return false;
    };
    let our_json = crate::pattern!(r#"\A\{\s*"schema":\s*"refract\."#);
    our_json.is_match(&opening)
        || opening.starts_with(MAGIC_PREFIX)
        || opening.starts_with(crate::document::html::OPENING)
}

fn read_opening(path: &Path) -> std::io::Result<String> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    file.take(OPENING_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
