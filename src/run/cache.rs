//! What the cache folder holds, and pruning it. Only names that refract itself writes are ever
//! touched.

use crate::disk;
use anyhow::{Context, Result};
use regex::Regex;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use walkdir::WalkDir;

/// The subfolder that holds expert profiles.
pub const PROFILES: &str = "profiles";
/// A partial file this young may still be being written.
const PARTIAL_LIFE: Duration = Duration::from_secs(3600);
/// Nothing that refract writes lies deeper in the cache folder.
const MAX_DEPTH: usize = 5;

/// Files that are only of use together, and so are counted and removed as one.
pub struct Item {
    /// What it is, as `refract cache` names it.
    pub kind: &'static str,
    pub bytes: u64,
    /// When any of its files was last modified.
    pub last_used: SystemTime,
    files: Vec<PathBuf>,
}

impl Item {
    fn empty(kind: &'static str) -> Self {
        Self {
            kind,
            bytes: 0,
            last_used: SystemTime::UNIX_EPOCH,
            files: Vec::new(),
        }
    }
}

/// The size of all these items together.
pub fn total_bytes(items: &[Item]) -> u64 {
    items.iter().map(|item| item.bytes).sum()
}

/// The item to which a file belongs.
struct Membership<'a> {
    kind: &'static str,
    /// The start of the path, which all of the item's files share.
    shared_path: &'a str,
}

/// Recognises a path within the cache folder. `None` for a file that refract did not write.
fn classify(relative: &str) -> Option<Membership<'_>> {
    // The first group of each pattern is the shared path.
    let result = pattern!(r"^(store/[0-9a-f]{2}/[0-9a-f]{64})\.(entry|base)$");
    let model = pattern!(
        r"^(models/[0-9a-f]{32})/[^/]+\.(gguf|json|lock|report|converted|partial|resume)$"
    );
    let hash = pattern!(r"^(hashes/[0-9a-f]{64})$");
    let profile = pattern!(r"^(profiles/[0-9a-f]{64})\.json$");
    let probes = pattern!(r"^(probes/[0-9a-f]{64})\.(json|moments)$");
    let tensors = pattern!(r"^(tensors/[0-9a-f]{64})/[0-9a-f]{64}\.tensor$");
    let corpus = pattern!(r"^(wikitext-2-raw)/wiki\.(test|valid|train)\.raw$");
    let scratch = pattern!(r"^(scratch/run-\w{6,12})/");
    let partial = pattern!(r"^(.*/\.refract-partial-\w{6,12})$");

    let kinds: [(&str, &Regex); 9] = [
        ("results", result),
        ("models", model),
        ("file hashes", hash),
        ("profiles", profile),
        ("probes", probes),
        ("corpora", corpus),
        ("unfinished", tensors),
        ("unfinished", scratch),
        ("unfinished", partial),
    ];
    kinds.into_iter().find_map(|(kind, pattern)| {
        let shared_path = pattern.captures(relative)?.get(1)?.as_str();
        Some(Membership { kind, shared_path })
    })
}

/// Everything that refract wrote to the cache folder, least recently used first.
pub fn items() -> Result<Vec<Item>> {
    let root = disk::cache_folder()?;
    let entries = WalkDir::new(&root).max_depth(MAX_DEPTH).into_iter();
    let files = entries
        .flatten()
        .filter(|entry| entry.file_type().is_file());

    let mut by_shared_path = BTreeMap::new();
    for file in files {
        let relative = file.path().strip_prefix(&root)?.to_string_lossy();
        let relative = relative.replace(std::path::MAIN_SEPARATOR, "/");
        let Some(Membership { kind, shared_path }) = classify(&relative) else {
            continue;
        };
        let Ok(metadata) = file.metadata() else {
            continue;
        };
        let item = by_shared_path
            .entry(shared_path.to_string())
            .or_insert(Item::empty(kind));
        item.bytes += metadata.len();
        item.last_used = item.last_used.max(metadata.modified()?);
        item.files.push(file.path().into());
    }
    let mut items: Vec<Item> = by_shared_path.into_values().collect();
    items.sort_by_key(|item| item.last_used);
    Ok(items)
}

/// Removes what has not been used for `older_than`, then the oldest until `max_bytes` is met, but
/// nothing that is in use. Returns what was removed.
pub fn prune(older_than: Option<Duration>, max_bytes: Option<u64>) -> Result<Vec<Item>> {
    let items = items()?;
    let root = disk::cache_folder()?;
    let mut bytes_left = total_bytes(&items);
    let mut removed = Vec::new();
    for item in items {
        let age = item.last_used.elapsed().unwrap_or_default();
        let is_old = older_than.is_some_and(|limit| age >= limit);
        let needs_room = max_bytes.is_some_and(|limit| bytes_left > limit);
        let is_due = is_old || needs_room;
        if !is_due || item.files.iter().any(|file| is_in_use(file, age)) {
            continue;
        }
        for file in &item.files {
            remove_file(file)?;
            remove_empty_folders_above(file, &root);
        }
        bytes_left -= item.bytes;
        removed.push(item);
    }
    Ok(removed)
}

/// Whether another process may be writing this file, or holds it as a lock.
fn is_in_use(file: &Path, age: Duration) -> bool {
    let name = crate::wording::file_name(file);
    let may_be_growing = name.starts_with(disk::PARTIAL_PREFIX) && age < PARTIAL_LIFE;
    may_be_growing || (name.ends_with(".lock") && is_locked(file))
}

fn is_locked(file: &Path) -> bool {
    std::fs::File::open(file).is_ok_and(|lock| !disk::claim(&lock))
}

/// Removes a file, unless it has already gone.
fn remove_file(file: &Path) -> Result<()> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", file.display())),
    }
}

/// Stops at `root`, or at the first folder that still holds something.
fn remove_empty_folders_above(file: &Path, root: &Path) {
    for folder in file.ancestors().skip(1) {
        if folder == root || std::fs::remove_dir(folder).is_err() {
            break;
        }
    }
}
