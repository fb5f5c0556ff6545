//! Checks of an output's path, made before any work so that none is lost.

use super::{folder_of, partial_beside, remove_abandoned};
use crate::failure::Broke;
use crate::ggml::GGUF_MAGIC;
use crate::wording::size;
use anyhow::{Result, ensure};
use file_id::get_file_id;
use std::fs::File;
use std::io::Read;
use std::path::Path;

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
        !is_model(path),
        "{} is a model; write the output elsewhere",
        path.display()
    );
    Ok(())
}

fn is_model(path: &Path) -> bool {
    let Ok(mut file) = File::open(path) else {
        return false;
    };
    let mut magic = [0; GGUF_MAGIC.len()];
    file.read_exact(&mut magic).is_ok() && &magic == GGUF_MAGIC
}

/// Whether both paths lead to one existing file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    match (get_file_id(a), get_file_id(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

/// Fails unless the disk that `path` will lie on has `needed` bytes free.
/// The message names the output as `what`.
pub fn check_free_space(path: &Path, needed: u64, what: &str) -> Result<()> {
    let nearest_folder = folder_of(path)
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    let free = fs4::available_space(nearest_folder)?;
    ensure!(
        needed <= free,
        Broke(format!(
            "{what} needs {} of disk, but {} has {} free; free some space or write elsewhere",
            size(needed),
            nearest_folder.display(),
            size(free)
        ))
    );
    Ok(())
}
