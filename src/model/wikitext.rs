//! WikiText-2, the corpus of most published perplexities.

use super::hub::Snapshot;
use crate::disk;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use zip::ZipArchive;

const REPOSITORY: &str = "ggml-org/ci";
const ARCHIVE: &str = "wikitext-2-raw-v1.zip";
/// The folder of the splits, both in the archive and in the cache.
const FOLDER: &str = "wikitext-2-raw";
const TEST_SPLIT: &str = "wiki.test.raw";
const SPLITS: [&str; 3] = [TEST_SPLIT, "wiki.valid.raw", "wiki.train.raw"];
/// Far above any real split, so that a damaged archive cannot fill the memory.
const MAX_SPLIT_BYTES: u64 = 64 << 20;

/// Unpacks the splits under `cache`, unless they are there, and returns the test split.
pub fn fetch(cache: &Path) -> Result<PathBuf> {
    let folder = std::path::absolute(cache)?.join(FOLDER);
    let is_unpacked = SPLITS.iter().all(|split| folder.join(split).is_file());
    if !is_unpacked {
        let archive = Snapshot::of_dataset(REPOSITORY)?.get(ARCHIVE)?;
        unpack(&archive, &folder)?;
    }
    Ok(folder.join(TEST_SPLIT))
}

fn unpack(path: &Path, folder: &Path) -> Result<()> {
    let damaged = || format!("{} is damaged; delete it and fetch again", path.display());
    let mut archive = ZipArchive::new(File::open(path)?).with_context(damaged)?;
    for split in SPLITS {
        let name = format!("{FOLDER}/{split}");
        let entry = archive.by_name(&name).with_context(damaged)?;
        ensure!(entry.size() <= MAX_SPLIT_BYTES, damaged());
        let mut text = Vec::new();
        let mut bounded = entry.take(MAX_SPLIT_BYTES + 1);
        bounded.read_to_end(&mut text).with_context(damaged)?;
        disk::write(&folder.join(split), text)?;
    }
    Ok(())
}
