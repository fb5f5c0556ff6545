//! Finds a model that Ollama has already pulled.

use anyhow::{Context, Result};
use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// `name` is `[[host/]owner/]model[:tag]`.
pub fn find(name: &str) -> Result<PathBuf> {
    let (model, tag) = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, "latest"));
    let implied = ["registry.ollama.ai/library/", "registry.ollama.ai/"]
        .get(model.matches('/').count())
        .unwrap_or(&"");
    let manifest = format!("manifests/{implied}{model}/{tag}");
    let folders: Vec<PathBuf> = match std::env::var("OLLAMA_MODELS")
        .ok()
        .filter(|folder| !folder.is_empty())
    {
        Some(folder) => vec![crate::spec::config::with_home(&folder).into()],
        None => dirs::home_dir()
            .into_iter()
            .chain(["/usr/share/ollama".into()])
            .map(|home| home.join(".ollama/models"))
            .collect(),
    };
    let found = folders
        .iter()
        .find_map(|folder| Some((folder, file_in_any_case(folder, &manifest)?)));
    let (folder, manifest) = found.with_context(|| {
        format!(
            "Ollama has no {model}:{tag} in {}; run `ollama pull {model}:{tag}`, or set OLLAMA_MODELS",
            folders[0].display()
        )
    })?;
    let manifest: Manifest = crate::disk::text::read_json(&manifest, 1 << 20)?;
    let weights = manifest
        .layers
        .iter()
        .find(|layer| layer.media_type == "application/vnd.ollama.image.model");
    let weights = weights.with_context(|| {
        format!("Ollama's {name} has no weights on this machine; choose a local model")
    })?;
    Ok(folder
        .join("blobs")
        .join(weights.digest.replace([':', '/'], "-")))
}

/// Ollama's names ignore case, but its folders keep the case in which a model was first pulled.
fn file_in_any_case(folder: &Path, below: &str) -> Option<PathBuf> {
    if folder.join(below).is_file() {
        return Some(folder.join(below));
    }
    let (first, rest) = below.split_once('/').unwrap_or((below, ""));
    let entries = folder.read_dir().ok()?.flatten();
    let mut alike = entries
        .filter(|entry| entry.file_name().eq_ignore_ascii_case(first))
        .map(|entry| entry.path());
    if rest.is_empty() {
        alike.find(|path| path.is_file())
    } else {
        alike.find_map(|path| file_in_any_case(&path, rest))
    }
}
