//! What the cache folder holds, and pruning it. Only names that refract itself writes are ever touched.

use crate::disk;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub const STORE: &str = "store";
pub const PROFILES: &str = "profiles";
/// A partial file this young may still be being written.
const PARTIAL_LIFE: Duration = Duration::from_secs(3600);

/// Files that are only of use together.
pub struct Item {
    pub kind: &'static str,
    pub bytes: u64,
    pub last_used: SystemTime,
    files: Vec<PathBuf>,
}

/// What a file is, and what it shares with the files that it belongs with.
fn classify(relative: &str) -> Option<(&'static str, &str)> {
    let kinds = [
        (
            "results",
            crate::pattern!(r"^(store/[0-9a-f]{2}/[0-9a-f]{64})\.(entry|base)$"),
        ),
        (
            "models",
            crate::pattern!(
                r"^(models/[0-9a-f]{32})/[^/]+\.(gguf|json|lock|report|converted|partial|resume)$"
            ),
        ),
        ("file hashes", crate::pattern!(r"^(hashes/[0-9a-f]{64})$")),
        (
            "profiles",
            crate::pattern!(r"^(profiles/[0-9a-f]{64})\.json$"),
        ),
        (
            "corpora",
            crate::pattern!(r"^(wikitext-2-raw)/wiki\.(test|valid|train)\.raw$"),
        ),
        ("unfinished", crate::pattern!(r"^(scratch/run-\w{6,12})/")),
        (
            "unfinished",
            crate::pattern!(r"^(.*/\.refract-partial-\w{6,12})$"),
        ),
    ];
    kinds
        .into_iter()
        .find_map(|(kind, pattern)| Some((kind, pattern.captures(relative)?.get(1)?.as_str())))
}

/// Least recently used first.
pub fn items() -> Result<Vec<Item>> {
    let (root, mut items) = (disk::cache_folder()?, BTreeMap::new());
    for entry in walkdir::WalkDir::new(&root)
        .max_depth(5)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        let relative = entry.path().strip_prefix(&root)?.to_string_lossy();
        let (Some((kind, shared)), Ok(meta)) = (classify(&relative), entry.metadata()) else {
            continue;
        };
        let item = items.entry(shared.to_string()).or_insert(Item {
            kind,
            bytes: 0,
            last_used: SystemTime::UNIX_EPOCH,
            files: Vec::new(),
        });
        item.bytes += meta.len();
        item.last_used = item.last_used.max(meta.modified()?);
        item.files.push(entry.path().into());
    }
    let mut items: Vec<Item> = items.into_values().collect();
    items.sort_by_key(|item| item.last_used);
    Ok(items)
}

/// Removes what was last used before `older_than`, then the oldest until `max_bytes` is met. Returns what went.
pub fn prune(older_than: Option<Duration>, max_bytes: Option<u64>) -> Result<Vec<Item>> {
    let (items, root) = (items()?, disk::cache_folder()?);
    let mut left: u64 = items.iter().map(|item| item.bytes).sum();
    let mut removed = Vec::new();
    for item in items {
        let age = item.last_used.elapsed().unwrap_or_default();
        let is_old = older_than.is_some_and(|limit| age >= limit);
        if (is_old || max_bytes.is_some_and(|most| left > most))
            && !item.files.iter().any(|file| is_in_use(file, age))
        {
            item.files.iter().try_for_each(|file| remove(file, &root))?;
            left -= item.bytes;
            removed.push(item);
        }
    }
    Ok(removed)
}

fn is_in_use(file: &Path, age: Duration) -> bool {
    let name = crate::wording::file_name(file);
    let is_locked = || std::fs::File::open(file).is_ok_and(|lock| !disk::claim(&lock));
    (name.starts_with(disk::PARTIAL_PREFIX) && age < PARTIAL_LIFE)
        || (name.ends_with(".lock") && is_locked())
}

fn remove(file: &Path, root: &Path) -> Result<()> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            return Err(error).with_context(|| format!("cannot remove {}", file.display()));
        }
        _ => {}
    }
    // This stops at the first folder that still holds something.
    let _ = file
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != root)
        .try_for_each(std::fs::remove_dir);
    Ok(())
}
