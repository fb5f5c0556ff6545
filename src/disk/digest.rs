//! SHA-256 of values and files, in hexadecimal.

use crate::sys::FileStatus;
use crate::{interrupt, notice, wording};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The length of a whole hash.
pub const HASH_DIGITS: usize = 64;
/// Short, since a record holds a hash of tokens for every chunk and prompt.
const TOKEN_HASH_DIGITS: usize = 16;
/// A file changed this recently could change again within one tick of the file system's clock.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const BYTES_WORTH_REMEMBERING: u64 = 1 << 20;
const READ_BUFFER_BYTES: usize = 1 << 20;
/// So many threads hash faster than a disk reads.
const MAX_THREADS: usize = 8;

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The hash of a value's JSON.
pub fn of_value(value: &impl Serialize) -> String {
    let mut hasher = BufWriter::new(Sha256::new());
    serde_json::to_writer(&mut hasher, value).expect("keys are plain data");
    let hasher = hasher.into_inner().expect("hashing cannot fail");
    format!("{:x}", hasher.finalize())
}

/// A short hash of tokens. Records store it, so its definition must never change.
pub fn of_tokens(tokens: &[u32]) -> String {
    let bytes: Vec<u8> = tokens
        .iter()
        .flat_map(|token| token.to_le_bytes())
        .collect();
    let hash = of_bytes(bytes);
    hash[..TOKEN_HASH_DIGITS].into()
}

/// The hash of a file's whole contents, remembered by size, inode and change time.
pub fn of_file(path: &Path) -> Result<String> {
    Ok(of_files(&[path])?.swap_remove(0))
}

/// [`of_file`] for each file. Those that must be read are read in parallel.
pub fn of_files(paths: &[&Path]) -> Result<Vec<String>> {
    let mut hashes = Vec::new();
    let mut unread = Vec::new();
    let mut unread_bytes = 0;
    for &path in paths {
        let memo = Memo::of_path(path)?;
        let remembered = memo.read();
        if remembered.is_none() {
            unread.push(path);
            unread_bytes += memo.status.length;
        }
        hashes.push(remembered);
    }
    let mut fresh = hash_all(&unread, unread_bytes)?.into_iter();
    let filled = hashes.into_iter().map(|hash| hash.or_else(|| fresh.next()));
    Ok(filled.flatten().collect())
}

/// Remembers the hash of a file that this process has just finished, for other processes too.
/// Nothing else writes to such a file, so it need not settle.
pub fn remember_finished(path: &Path, hash: &str) -> Result<()> {
    let memo = Memo::of_path(path)?;
    memo.keep_in_process(hash);
    memo.keep_on_disk(hash);
    Ok(())
}

fn hash_all(paths: &[&Path], bytes: u64) -> Result<Vec<String>> {
    let subject = match paths {
        [] => return Ok(Vec::new()),
        [only] => wording::file_name(only),
        several => wording::count(several.len(), "file"),
    };
    let bar = notice::byte_bar(&format!("hashing {subject}"), bytes);
    let hash = |path: &&Path| hash_and_remember(path, &bar);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = paths.len().min(cores).min(MAX_THREADS);
    if threads == 1 {
        return paths.iter().map(hash).collect();
    }
    // Not the global pool, which a command sizes later by its --threads.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()?;
    pool.install(|| paths.par_iter().with_max_len(1).map(hash).collect())
}

fn hash_and_remember(path: &Path, bar: &ProgressBar) -> Result<String> {
    let file = File::open(path).with_context(|| unreadable(path))?;
    let memo = Memo::of(&file)?;
    let age = memo.status.changed().elapsed();
    let is_settled = age.is_ok_and(|age| age > SETTLING_TIME);
    let hash = hash_contents(file, path, bar)?;
    memo.keep_in_process(&hash);
    if is_settled {
        memo.keep_on_disk(&hash);
    }
    Ok(hash)
}

fn hash_contents(file: File, path: &Path, bar: &ProgressBar) -> Result<String> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, file);
    let mut hasher = Sha256::new();
    loop {
        let block = reader.fill_buf().with_context(|| unreadable(path))?;
        let block_bytes = block.len();
        if block_bytes == 0 {
            return Ok(format!("{:x}", hasher.finalize()));
        }
        interrupt::check()?;
        hasher.update(block);
        reader.consume(block_bytes);
        bar.inc(block_bytes as u64);
    }
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Where the hash of one file, in one state, is remembered: in this process, and in the cache.
pub(super) struct Memo {
    status: FileStatus,
    path: PathBuf,
    identity: String,
}

impl Memo {
    pub(super) fn of_path(path: &Path) -> Result<Self> {
        // Opening it makes a network file system look again.
        let file = File::open(path).with_context(|| unreadable(path))?;
        Self::of(&file)
    }

    fn of(file: &File) -> Result<Self> {
        let status = FileStatus::of_file(file)?;
        let identity = of_value(&(
            status.device,
            status.inode,
            status.length,
            status.changed_seconds,
            status.changed_nanoseconds,
            status.modified_seconds,
        ));
        let path = super::cache_folder()?.join("hashes").join(&identity);
        Ok(Self {
            status,
            path,
            identity,
        })
    }

    fn read(&self) -> Option<String> {
        if let Some(hash) = known_in_process().get(&self.identity) {
            return Some(hash.clone());
        }
        let text = std::fs::read_to_string(&self.path).ok()?;
        let hash = text.get(..HASH_DIGITS)?;
        (text == self.sealed(hash)).then(|| hash.into())
    }

    /// Settled or not: for the length of a command, a pinned file is trusted on the same evidence.
    pub(super) fn keep_in_process(&self, hash: &str) {
        if self.is_worth_keeping() {
            known_in_process().insert(self.identity.clone(), hash.into());
        }
    }

    fn keep_on_disk(&self, hash: &str) {
        if self.is_worth_keeping() {
            // Without the memo the next run is only slower.
            let _ = super::write(&self.path, self.sealed(hash));
        }
    }

    fn is_worth_keeping(&self) -> bool {
        self.status.length >= BYTES_WORTH_REMEMBERING
    }

    /// A memo's text. Its second half seals the first, so a damaged memo is never believed.
    fn sealed(&self, hash: &str) -> String {
        let seal = of_value(&(&self.identity, hash));
        format!("{hash}{seal}")
    }
}

/// Hashes by the identity of their memo.
fn known_in_process() -> MutexGuard<'static, BTreeMap<String, String>> {
    static KNOWN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Large enough to be remembered.
    fn contents(byte: u8) -> Vec<u8> {
        vec![byte; BYTES_WORTH_REMEMBERING as usize]
    }

    #[test]
    fn hashes_keep_their_order_when_some_are_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let bytes = [0, 1, 2, 3, 4];
        let files = bytes.map(|byte| folder.path().join(byte.to_string()));
        for (file, byte) in files.iter().zip(bytes) {
            std::fs::write(file, contents(byte)).unwrap();
        }
        of_file(&files[1]).unwrap();
        of_file(&files[3]).unwrap();
        let hashes = of_files(&files.each_ref().map(PathBuf::as_path)).unwrap();
        assert_eq!(hashes, bytes.map(|byte| of_bytes(contents(byte))));
    }

    #[test]
    fn a_new_file_is_not_read_again_until_it_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("shard");
        crate::disk::write(&file, contents(1)).unwrap();
        let hash = of_file(&file).unwrap();
        assert_eq!(Memo::of_path(&file).unwrap().read(), Some(hash));

        crate::disk::write(&file, contents(2)).unwrap();
        assert_eq!(of_file(&file).unwrap(), of_bytes(contents(2)));
    }
}
