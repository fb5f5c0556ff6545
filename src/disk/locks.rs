//! Locks between processes, on file systems that have them.

use crate::sys;
use anyhow::{Context, Result};
use std::fs::{File, TryLockError};
use std::path::Path;

/// Keeps other processes from making `path` at the same time, until the result is dropped.
pub fn lock_for(path: &Path) -> Result<File> {
    let lock = File::create(path.with_added_extension("lock"))
        .with_context(|| format!("cannot write beside {}", path.display()))?;
    // Some cluster file systems have no locks. Writes are atomic, so that only repeats work.
    let _ = sys::lock(&lock);
    Ok(lock)
}

/// Locks a file until it is closed, without waiting. False only if another process holds the lock.
pub fn claim(file: &File) -> bool {
    !matches!(sys::try_lock(file), Err(TryLockError::WouldBlock))
}
