//! Finds a model that Ollama has already pulled.

use crate::disk::text::read_json;
use crate::spec::config::with_home;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::path::{Path, PathBuf};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const WEIGHTS_MEDIA_TYPE: &str = "application/vnd.ollama.image.model";
/// The home folder of Ollama's system service on Linux.
const SERVICE_HOME: &str = "/usr/share/ollama";

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

/// One file of a model: its weights, its template, its licence and so on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// The GGUF file of the model called `name`, which is `[[host/]owner/]model[:tag]`.
pub fn find(name: &str) -> Result<PathBuf> {
    let (model, tag) = match name.rsplit_once(':') {
        // A colon before a slash belongs to the host's port.
        Some((model, tag)) if !tag.contains('/') => (model, tag),
        _ => (name, "latest"),
    };
    let manifest_name = manifest_name(model, tag);
    let folders = model_folders();
    for folder in &folders {
        let Some(manifest) = file_in_any_case(folder, &manifest_name) else {
            continue;
        };
        let blob = weights_blob(&manifest, name)?;
        return Ok(folder.join("blobs").join(blob));
    }
    bail!(
        "Ollama has no {model}:{tag} in {}; run `ollama pull {model}:{tag}`, or set OLLAMA_MODELS",
        folders[0].display()
    )
}

/// Where a model's manifest lies below Ollama's folder.
fn manifest_name(model: &str, tag: &str) -> String {
    let implied = match model.matches('/').count() {
        0 => "registry.ollama.ai/library/",
        1 => "registry.ollama.ai/",
        _ => "",
    };
    format!("manifests/{implied}{model}/{tag}")
}

/// The folders in which Ollama may keep its models. There is at least one.
fn model_folders() -> Vec<PathBuf> {
    if let Ok(folder) = std::env::var("OLLAMA_MODELS")
        && !folder.is_empty()
    {
        return vec![with_home(&folder).into()];
    }
    let homes = dirs::home_dir().into_iter().chain([SERVICE_HOME.into()]);
    homes.map(|home| home.join(".ollama/models")).collect()
}

/// The name of the blob that holds the weights. `name` is for messages.
pub fn weights_blob(manifest: &Path, name: &str) -> Result<String> {
    let Manifest { layers } = read_json(manifest, MAX_MANIFEST_BYTES)?;
    let weights = layers
        .iter()
        .find(|layer| layer.media_type == WEIGHTS_MEDIA_TYPE)
        .with_context(|| {
            format!("Ollama's {name} has no weights on this machine; choose a local model")
        })?;
    Ok(weights.digest.replace([':', '/'], "-"))
}

/// Ollama's names ignore case, but its folders keep the case in which a model was first pulled.
fn file_in_any_case(folder: &Path, below: &str) -> Option<PathBuf> {
    let exact = folder.join(below);
    if exact.is_file() {
        return Some(exact);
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
