//! SHA-256 of values and files, in hexadecimal.

use crate::sys::{self, FileStatus};
use crate::{interrupt, notice, wording};
use anyhow::{Context, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Duration;

const HASH_DIGITS: usize = 64;
/// Short, since a record holds a hash of tokens for every chunk and prompt.
const TOKEN_HASH_DIGITS: usize = 16;
/// A file changed this recently could change again within one tick of the file system's clock.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const BYTES_WORTH_REMEMBERING: u64 = 1 << 20;
const READ_BUFFER_BYTES: usize = 1 << 20;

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

/// The hash of the running executable.
pub fn of_this_program() -> Result<String> {
    of_file(&sys::this_program()?)
}

/// The hash of a file's whole contents, remembered by size, inode and change time.
pub fn of_file(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| unreadable(path))?;
    let status = FileStatus::of(&file.metadata()?);
    let memo = Memo::of(&status)?;
    if let Some(hash) = memo.read() {
        return Ok(hash);
    }
    let age = status.changed().elapsed();
    let is_settled = age.is_ok_and(|age| age > SETTLING_TIME);
    let hash = hash_contents(file, path, status.length)?;
    if is_settled && status.length >= BYTES_WORTH_REMEMBERING {
        memo.write(&hash);
    }
    Ok(hash)
}

fn hash_contents(file: File, path: &Path, length: u64) -> Result<String> {
    let title = format!("hashing {}", wording::file_name(path));
    let bar = notice::byte_bar(&title, length);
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

/// The place in the cache where the hash of one file, in one state, is remembered.
struct Memo {
    path: PathBuf,
    identity: String,
}

impl Memo {
    fn of(status: &FileStatus) -> Result<Self> {
        let identity = of_value(&(
            status.device,
            status.inode,
            status.length,
            status.changed_seconds,
            status.changed_nanoseconds,
            status.modified_seconds,
        ));
        let path = super::cache_folder()?.join("hashes").join(&identity);
        Ok(Self { path, identity })
    }

    fn read(&self) -> Option<String> {
        let text = std::fs::read_to_string(&self.path).ok()?;
        let hash = text.get(..HASH_DIGITS)?;
        (text == self.sealed(hash)).then(|| hash.into())
    }

    fn write(&self, hash: &str) {
        // Without the memo the next run is only slower.
        let _ = super::write(&self.path, self.sealed(hash));
    }

    /// A memo's text. Its second half seals the first, so a damaged memo is never believed.
    fn sealed(&self, hash: &str) -> String {
        let seal = of_value(&(&self.identity, hash));
        format!("{hash}{seal}")
    }
}
