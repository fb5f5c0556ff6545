//! Finds a model that Ollama has already pulled.

use anyhow::{Context, Result};
use serde::Deserialize;
use std::path::PathBuf;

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
    let (model, tag) =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    let implied =
        ["registry.ollama.ai/library/", "registry.ollama.ai/"].get(model.matches('/').count()).unwrap_or(&"");
    let manifest = format!("manifests/{implied}{model}/{tag}");
    let folders: Vec<PathBuf> = match std::env::var_os("OLLAMA_MODELS") {
        Some(folder) => vec![folder.into()],
        None => dirs::home_dir()
            .into_iter()
            .chain(["/usr/share/ollama".into()])
            .map(|home| home.join(".ollama/models"))
            .collect(),
    };
    let folder = folders.iter().find(|folder| folder.join(&manifest).is_file()).with_context(|| {
        format!(
            "Ollama has no {model}:{tag} in {}; run `ollama pull {model}:{tag}`, or set OLLAMA_MODELS",
            folders[0].display()
        )
    })?;
    let manifest: Manifest = crate::disk::text::read_json(&folder.join(manifest), 1 << 20)?;
    let weights =
        manifest.layers.iter().find(|layer| layer.media_type == "application/vnd.ollama.image.model");
    let weights = weights
        .with_context(|| format!("Ollama's {name} has no weights on this machine; choose a local model"))?;
    Ok(folder.join("blobs").join(weights.digest.replace([':', '/'], "-")))
}
