//! Models made from other models, kept in the cache under the key of their recipe.

use crate::disk::{self, MODELS_FOLDER, digest};
use crate::wording::{file_name, shortened};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How much of a key names its folder: 128 bits, too many to collide.
const KEY_DIGITS: usize = 32;
/// Keeps a model's file name within what file systems allow.
const MAX_NAME_CHARACTERS: usize = 60;

/// Written beside a model once it is whole.
#[derive(Serialize, Deserialize)]
struct Receipt {
    sha256: String,
    warnings: Vec<String>,
}

fn receipt_path(model: &Path) -> PathBuf {
    model.with_extension("json")
}

/// Where a made model is kept: `models/KEY/NAME.gguf`, so that the file has a name that people
/// recognise.
pub fn path_for(key: &str, name: &str) -> Result<PathBuf> {
    let folder = disk::cache_folder()?
        .join(MODELS_FOLDER)
        .join(&key[..KEY_DIGITS]);
    let stem = shortened(name, MAX_NAME_CHARACTERS);
    Ok(folder.join(format!("{stem}.gguf")))
}

/// Whether a recorded path is one that [`path_for`] gave, on any machine.
pub fn is_cache_path(path: &Path) -> bool {
    let folder = disk::folder_of(path);
    let key = crate::wording::file_name(folder);
    let is_key = key.len() == KEY_DIGITS && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_key && disk::folder_of(folder).ends_with(MODELS_FOLDER)
}

/// The warnings from making the model, if it is there and undamaged.
pub fn warnings_if_made(path: &Path) -> Option<Vec<String>> {
    let receipt_path = receipt_path(path);
    let json = std::fs::read(&receipt_path).ok()?;
    let receipt: Receipt = serde_json::from_slice(&json).ok()?;
    mark_as_used(&receipt_path);
    let is_undamaged = digest::of_file(path).ok()? == receipt.sha256;
    is_undamaged.then_some(receipt.warnings)
}

/// Pruning goes by last use. A cache that cannot be written to is still usable.
fn mark_as_used(path: &Path) {
    if let Ok(file) = File::open(path) {
        let _ = file.set_modified(SystemTime::now());
    }
}

/// Makes the model unless it is there, and returns the warnings from making it.
///
/// `make` writes the file that it is given, and returns its warnings.
pub fn ensure(
    path: &Path,
    rough_bytes: u64,
    make: impl FnOnce(&Path) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    if let Some(warnings) = warnings_if_made(path) {
        return Ok(warnings);
    }
    disk::check_writable(path)?;
    let _lock = disk::lock_for(path)?;
    // Another process may have made it while this one waited for the lock.
    if let Some(warnings) = warnings_if_made(path) {
        return Ok(warnings);
    }

    disk::check_free_space(path, rough_bytes, &file_name(path))?;
    let partial = disk::partial_beside(path)?;
    let warnings = make(partial.path())?;
    disk::commit(partial, path)?;

    let receipt = Receipt {
        sha256: digest::of_file(path)?,
        warnings,
    };
    digest::remember_finished(path, &receipt.sha256)?;
    disk::write(&receipt_path(path), serde_json::to_vec(&receipt)?)?;
    Ok(receipt.warnings)
}
