//! Finds the models in a folder, and tells them from the other GGUF files that come with them.

use super::gguf::Header;
use super::shards;
use crate::wording::file_name;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// Deep enough for `OWNER/MODEL/FILE.gguf`.
const MAX_DEPTH: usize = 3;

/// The models in a folder and below it, each once. A damaged file is listed, so that it gets its
/// reason.
pub fn list_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry));
    let mut models = Vec::new();
    for entry in entries {
        let entry = entry.with_context(|| format!("cannot list {}", folder.display()))?;
        if !is_gguf_file(entry.path()) {
            continue;
        }
        let first_shard = shards::all_paths(entry.path()).swap_remove(0);
        if !models.contains(&first_shard) && !is_accessory(&first_shard) {
            models.push(first_shard);
        }
    }
    Ok(models)
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn is_gguf_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    path.is_file() && extension.eq_ignore_ascii_case("gguf")
}

/// Whether a file's name or header shows that it only accompanies a model.
fn is_accessory(path: &Path) -> bool {
    if is_named_as_accessory(&file_name(path)) {
        return true;
    }
    let Ok(Header { metadata, .. }) = Header::read(path) else {
        return false;
    };
    metadata.text("general.architecture") == Some("clip")
        || matches!(
            metadata.text("general.type"),
            Some("mmproj" | "projector" | "imatrix" | "adapter")
        )
}

/// Whether a file's name marks it as a projector, a drafter or an importance matrix, as llama.cpp
/// has it.
pub fn is_named_as_accessory(path: &str) -> bool {
    let name = file_name(Path::new(path));
    // A model may have `imatrix` in its name too, but then beside its quant.
    let names_a_quant = crate::pattern!(r"(?i)[-_.](i?q|tq)\d").is_match(&format!("-{name}"));
    let is_matrix = name.to_lowercase().contains("imatrix") && !names_a_quant;
    let is_projector = name.contains("mmproj");
    let is_drafter = crate::pattern!(r"^(mtp|eagle3|dflash|dspark)-").is_match(&name);
    is_matrix || is_projector || is_drafter
}
