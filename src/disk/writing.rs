//! Atomic writes: a file is written under a temporary name, and renamed once it is whole.

use super::partial_beside;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use tempfile::NamedTempFile;

const BUFFER_BYTES: usize = 64 << 10;

/// Makes or replaces the file at `path`, which is never seen half written.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| Ok(out.write_all(contents.as_ref())?))
}

/// As [`write()`], with contents that `fill` writes. Returns what `fill` returns.
pub fn write_with<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let partial = partial_beside(path)?;
    let value = fill_and_flush(partial.as_file(), fill)
        .with_context(|| format!("while writing {}", path.display()))?;
    commit(partial, path)?;
    Ok(value)
}

fn fill_and_flush<T>(
    file: &File,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
    let value = fill(&mut out)?;
    out.flush()?;
    Ok(value)
}

/// Syncs a finished file from [`partial_beside`] to disk, and renames it to `path`.
pub fn commit(partial: NamedTempFile, path: &Path) -> Result<()> {
    let unwritable = || format!("cannot write {}", path.display());
    partial.as_file().sync_data().with_context(unwritable)?;
    partial
        .persist(path)
        .map_err(|failed| failed.error)
        .with_context(unwritable)?;
    Ok(())
}
