//! Files: decoding text, hashing, checksummed containers, and writes that cannot lose anything.

pub mod container;
pub mod digest;
mod leftovers;
pub mod pinned;
pub mod text;

pub use leftovers::{PARTIAL_PREFIX, Scratch, let_outlive_owner, partial_beside, remove_abandoned};

use crate::failure::Broke;
use crate::wording::size;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub fn cache_folder() -> Result<PathBuf> {
    if cfg!(test) {
        // Unit tests must neither read nor sweep the user's own cache.
        return Ok(std::env::temp_dir().join("refract-unit-tests"));
    }
    let folder = match std::env::var_os("REFRACT_CACHE").filter(|value| !value.is_empty()) {
        Some(folder) => folder.into(),
        None => dirs::cache_dir()
            .context("there is no cache folder; set REFRACT_CACHE")?
            .join("refract-harness"),
    };
    Ok(std::path::absolute(folder)?)
}

/// A folder of the cache, made if need be.
pub fn cache_subfolder(name: &str) -> Result<PathBuf> {
    let folder = cache_folder()?.join(name);
    std::fs::create_dir_all(&folder).with_context(|| {
        format!(
            "cannot create the cache folder {}; set REFRACT_CACHE to a writable one",
            folder.display()
        )
    })?;
    Ok(folder)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Fails now, before any work, if `path` could not be written later.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(
        !path.exists() || path.is_file(),
        "{} is a folder or a device; name a file",
        path.display()
    );
    remove_abandoned(folder_of(path));
    partial_beside(path).map(drop)
}

/// As [`check_writable`], for an output that is no model, and so must not replace one.
pub fn check_output(path: &Path) -> Result<()> {
    check_writable(path)?;
    let mut magic = [0; 4];
    let is_model = File::open(path)
        .and_then(|mut file| file.read_exact(&mut magic))
        .is_ok()
        && &magic == b"GGUF";
    ensure!(
        !is_model,
        "{} is a model; write the output elsewhere",
        path.display()
    );
    Ok(())
}

/// Whether both paths lead to one existing file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        std::fs::metadata(path)
            .ok()
            .map(|meta| (meta.dev(), meta.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

pub fn check_free_space(path: &Path, needed: u64, what: &str) -> Result<()> {
    let folder = folder_of(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    let free = fs4::available_space(folder)?;
    ensure!(
        needed <= free,
        Broke(format!(
            "{what} needs {} of disk, but {} has {} free; free some space or write elsewhere",
            size(needed),
            folder.display(),
            size(free)
        ))
    );
    Ok(())
}

pub fn write_with<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let partial = partial_beside(path)?;
    let mut out = BufWriter::with_capacity(1 << 16, partial.as_file());
    let written = fill(&mut out).and_then(|value| {
        out.flush()?;
        Ok(value)
    });
    drop(out);
    let value = written.with_context(|| format!("while writing {}", path.display()))?;
    commit(partial, path)?;
    Ok(value)
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| Ok(out.write_all(contents.as_ref())?))
}

pub fn commit(partial: NamedTempFile, path: &Path) -> Result<()> {
    let synced = partial.as_file().sync_data();
    synced
        .and_then(|()| {
            partial
                .persist(path)
                .map(drop)
                .map_err(|failed| failed.error)
        })
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps other processes from making `path` at the same time, until the result is dropped.
pub fn lock_for(path: &Path) -> Result<File> {
    let lock = File::create(path.with_added_extension("lock"))
        .with_context(|| format!("cannot write beside {}", path.display()))?;
    // Some cluster file systems have no locks. Writes are atomic, so that only repeats work.
    let _ = lock.lock();
    Ok(lock)
}

/// Takes the lock until the file is closed. False only if another process holds it.
pub fn claim(file: &File) -> bool {
    !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))
}
