//! Where refract keeps what it has downloaded, made and measured.

use anyhow::{Context, Result};
use std::path::PathBuf;

/// The cache's folder for stored results, which lie in subfolders of it.
pub const STORE_FOLDER: &str = "store";
/// The cache's folder for made models, each in a subfolder of its own.
pub const MODELS_FOLDER: &str = "models";

/// `REFRACT_CACHE`, or else a folder in the user's cache. It is absolute, and may not exist yet.
pub fn cache_folder() -> Result<PathBuf> {
    if cfg!(test) {
        // Unit tests must neither read nor sweep the user's own cache, nor another build's.
        return Ok(std::env::current_exe()?.with_extension("cache"));
    }
    let folder = match std::env::var_os("REFRACT_CACHE") {
        Some(chosen) if !chosen.is_empty() => PathBuf::from(chosen),
        _ => dirs::cache_dir()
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
