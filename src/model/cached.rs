//! Models made from other models, kept in the cache under the key of their recipe.

use crate::disk::{self, digest};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const FOLDER: &str = "models";

/// Written beside a model once it is whole.
#[derive(Serialize, Deserialize)]
struct Receipt {
    sha256: String,
    warnings: Vec<String>,
}

/// `models/KEY/NAME.gguf`, so that the file has a name that people recognise.
pub fn path_for(key: &str, name: &str) -> Result<PathBuf> {
    Ok(disk::cache_folder()?
        .join(FOLDER)
        .join(&key[..32])
        .join(format!("{}.gguf", crate::wording::shortened(name, 60))))
}

/// The warnings from making the model, if it is there and undamaged.
pub fn check(path: &Path) -> Option<Vec<String>> {
    let receipt: Receipt =
        serde_json::from_slice(&std::fs::read(path.with_extension("json")).ok()?).ok()?;
    // Pruning goes by last use.
    let _ = std::fs::File::open(path.with_extension("json"))
        .and_then(|file| file.set_modified(std::time::SystemTime::now()));
    (digest::of_file(path).ok()? == receipt.sha256).then_some(receipt.warnings)
}

/// Makes the model unless it is there. `make` writes the file that it is given, and returns its warnings.
pub fn ensure(
    path: &Path,
    rough_bytes: u64,
    make: impl FnOnce(&Path) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    if let Some(warnings) = check(path) {
        return Ok(warnings);
    }
    disk::check_writable(path)?;
    let _lock = disk::lock_for(path)?;
    if let Some(warnings) = check(path) {
        return Ok(warnings);
    }
    disk::check_free_space(path, rough_bytes, &crate::wording::file_name(path))?;
    let partial = disk::partial_beside(path)?;
    let warnings = make(partial.path())?;
    disk::commit(partial, path)?;
    let receipt = Receipt {
        sha256: digest::of_file(path)?,
        warnings,
    };
    disk::write(&path.with_extension("json"), serde_json::to_vec(&receipt)?)?;
    Ok(receipt.warnings)
}
