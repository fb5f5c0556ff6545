//! WikiText-2, the corpus of most published perplexities.

use super::hub::{Kind, Snapshot};
use crate::disk;
use anyhow::{Context, Result};
use std::io::Read;
use std::path::{Path, PathBuf};

pub const FOLDER: &str = "wikitext-2-raw";
pub const SPLITS: [&str; 3] = ["wiki.test.raw", "wiki.valid.raw", "wiki.train.raw"];
const MAX_SPLIT_BYTES: u64 = 64 << 20;

/// Unpacks the splits under `cache`, unless they are there, and returns the test split.
pub fn fetch(cache: &Path) -> Result<PathBuf> {
    let folder = std::path::absolute(cache)?.join(FOLDER);
    if !SPLITS.iter().all(|split| folder.join(split).is_file()) {
        let path = Snapshot::open(Kind::Dataset, "ggml-org/ci")?.get("wikitext-2-raw-v1.zip")?;
        let damaged = || format!("{} is damaged; delete it and fetch again", path.display());
        let mut archive =
            zip::ZipArchive::new(std::fs::File::open(&path)?).with_context(damaged)?;
        for split in SPLITS {
            let mut text = Vec::new();
            let entry = archive
                .by_name(&format!("{FOLDER}/{split}"))
                .with_context(damaged)?;
            anyhow::ensure!(entry.size() <= MAX_SPLIT_BYTES, damaged());
            entry
                .take(MAX_SPLIT_BYTES + 1)
                .read_to_end(&mut text)
                .with_context(damaged)?;
            disk::write(&folder.join(split), text)?;
        }
    }
    Ok(folder.join(SPLITS[0]))
}
