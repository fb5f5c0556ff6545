//! SHA-256 of values and files, in hexadecimal.

use anyhow::{Context, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, BufWriter};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A file changed this recently could change again within one tick of the file system's clock.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const BYTES_WORTH_REMEMBERING: u64 = 1 << 20;

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub fn of_value(value: &impl Serialize) -> String {
    let mut hasher = BufWriter::new(Sha256::new());
    serde_json::to_writer(&mut hasher, value).expect("keys are plain data");
    let hasher = hasher.into_inner().expect("hashing cannot fail");
    format!("{:x}", hasher.finalize())
}

/// Short, since a record holds one for every chunk and prompt. Records store it: it never changes.
pub fn of_tokens(tokens: &[u32]) -> String {
    of_bytes(
        tokens
            .iter()
            .flat_map(|token| token.to_le_bytes())
            .collect::<Vec<_>>(),
    )[..16]
        .into()
}

/// The hash of a file's whole contents, remembered by size, inode and change time.
pub fn of_file(path: &Path) -> Result<String> {
    let unreadable = || format!("cannot read {}", path.display());
    let file = std::fs::File::open(path).with_context(unreadable)?;
    let meta = file.metadata()?;
    let identity = of_value(&(
        meta.dev(),
        meta.ino(),
        meta.len(),
        meta.ctime(),
        meta.ctime_nsec(),
        meta.mtime(),
    ));
    let memo = super::cache_folder()?.join("hashes").join(&identity);
    // The second half seals the first, so a damaged memo is never believed.
    let sealed = |hash: &str| format!("{hash}{}", of_value(&(&identity, hash)));
    if let Ok(text) = std::fs::read_to_string(&memo)
        && let Some(hash) = text.get(..64).filter(|hash| text == sealed(hash))
    {
        return Ok(hash.into());
    }
    let changed = UNIX_EPOCH + Duration::new(meta.ctime().max(0) as u64, meta.ctime_nsec() as u32);
    let settled = SystemTime::now()
        .duration_since(changed)
        .is_ok_and(|age| age > SETTLING_TIME);

    let bar = crate::notice::byte_bar(
        &format!("hashing {}", crate::wording::file_name(path)),
        meta.len(),
    );
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 20, file), Sha256::new());
    while let block @ [_, ..] = reader.fill_buf().with_context(unreadable)? {
        crate::interrupt::check()?;
        hasher.update(block);
        let length = block.len();
        reader.consume(length);
        bar.inc(length as u64);
    }
    let hash = format!("{:x}", hasher.finalize());
    if settled && meta.len() >= BYTES_WORTH_REMEMBERING {
        // Without the memo the next run is only slower.
        let _ = super::write(&memo, sealed(&hash));
    }
    Ok(hash)
}

/// The running executable, even if a newer build has replaced its file.
pub fn this_program() -> Result<std::path::PathBuf> {
    Ok(if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    })
}

pub fn of_this_program() -> Result<String> {
    of_file(&this_program()?)
}
