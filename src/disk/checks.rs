//! Checks of an output's path, made before any work so that none is lost.

use super::{folder_of, opens_with, partial_beside, remove_abandoned};
use crate::failure::Broke;
use crate::ggml::GGUF_MAGIC;
use crate::sys::FileStatus;
use crate::wording::size;
use anyhow::{Result, ensure};
use file_id::get_file_id;
use std::path::{Path, PathBuf};

/// Fails now if `path` could not be written later.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(
        !path.exists() || path.is_file(),
        "{} is a folder or a device; name a file",
        path.display()
    );
    remove_abandoned(folder_of(path));
    let _trial = partial_beside(path)?;
    Ok(())
}

/// As [`check_writable`], for an output that is no model, and so must not replace one.
pub fn check_output(path: &Path) -> Result<()> {
    check_writable(path)?;
    ensure!(
        !opens_with(path, GGUF_MAGIC),
        "{} is a model; write the output elsewhere",
        path.display()
    );
    Ok(())
}

/// Whether both paths lead to one existing file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    match (get_file_id(a), get_file_id(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

/// The file system that a path lies on, or will.
#[derive(Clone)]
pub struct Disk {
    /// Equal for all paths on it.
    pub device: u64,
    /// The nearest folder above that path that exists.
    pub folder: PathBuf,
    pub free_bytes: u64,
}

impl Disk {
    pub fn of(path: &Path) -> Result<Self> {
        let folder = folder_of(path)
            .ancestors()
            .find(|folder| folder.exists())
            .unwrap_or(Path::new("."));
        Ok(Self {
            device: FileStatus::of_path(folder)?.device,
            folder: folder.into(),
            free_bytes: fs4::available_space(folder)?,
        })
    }
}

/// Fails unless the disk that `path` will lie on has `needed` bytes free.
/// The message names the output as `what`.
pub fn check_free_space(path: &Path, needed: u64, what: &str) -> Result<()> {
    let disk = Disk::of(path)?;
    ensure!(
        needed <= disk.free_bytes,
        Broke(format!(
            "{what} needs {} of disk, but {} has {} free; free some space or write elsewhere",
            size(needed),
            disk.folder.display(),
            size(disk.free_bytes)
        ))
    );
    Ok(())
}
