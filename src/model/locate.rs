//! Turns what `-m` was given into a GGUF on disk.

use super::file::shard_names;
use super::gguf::Header;
use super::{ModelFile, hub, import, ollama};
use crate::wording::file_name;
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};

pub fn locate(source: &str) -> Result<ModelFile> {
    let path = if let Some(name) = source.strip_prefix("hf:") {
        from_hub(name)?
    } else if let Some(name) = source.strip_prefix("ollama:") {
        ollama::find(name)?
    } else if Path::new(source).is_dir() {
        from_folder(Path::new(source))?
    } else {
        ensure!(
            Path::new(source).exists(),
            "there is no model at {source}; check the path, or write hf:owner/name to download one"
        );
        ensure!(
            !source.ends_with(".safetensors"),
            "{source} is only a part of a model; give the folder that holds it and config.json"
        );
        source.into()
    };
    let mut model = ModelFile::open(&path)?;
    // Ollama names its files by their hashes.
    model.alias = source.starts_with("ollama:").then(|| source.into());
    Ok(model)
}

fn from_folder(folder: &Path) -> Result<PathBuf> {
    let name = file_name(&std::fs::canonicalize(folder)?);
    if folder.join("config.json").exists() && !import::weight_files(folder)?.is_empty() {
        return import::through_cache(folder, &name);
    }
    match &list_folder(folder)?[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "{} holds neither a GGUF nor config.json with safetensors; check the path",
            folder.display()
        ),
        several => bail!(
            "{} holds {} models; name one, such as {}",
            folder.display(),
            several.len(),
            several[0].display()
        ),
    }
}

fn from_hub(name: &str) -> Result<PathBuf> {
    let (repository, file) = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [owner, model] => (format!("{owner}/{model}"), None),
        [owner, model, file] => (format!("{owner}/{model}"), Some(file)),
        _ => bail!("hf:{name} is not hf:owner/name or hf:owner/name/file.gguf"),
    };
    let snapshot = hub::Snapshot::open(hub::Kind::Model, &repository)?;
    let with_shards = |file: &str| {
        let paths = shard_names(file)
            .unwrap_or(vec![file.into()])
            .iter()
            .map(|shard| snapshot.get(shard))
            .collect::<Result<Vec<_>>>()?;
        Ok(paths[0].clone())
    };
    if let Some(file) = file {
        return with_shards(file);
    }
    let weights: Vec<_> = snapshot
        .files
        .iter()
        .filter(|file| import::is_weight_file(file))
        .collect();
    if !weights.is_empty() {
        for file in snapshot
            .files
            .iter()
            .filter(|file| import::SETTINGS_FILES.contains(&file.as_str()))
        {
            snapshot.get(file)?;
        }
        // Refuse an unknown architecture before gigabytes are downloaded.
        import::check_supported(&snapshot.folder)?;
        for file in weights {
            snapshot.get(file)?;
        }
        return import::through_cache(
            &snapshot.folder,
            repository.rsplit('/').next().unwrap_or(&repository),
        );
    }
    let models: Vec<_> = snapshot
        .files
        .iter()
        .filter(|file| {
            file.ends_with(".gguf") && !is_later_shard(file) && !is_named_as_accessory(file)
        })
        .collect();
    match models[..] {
        [only] => with_shards(only),
        [] => bail!("hf:{repository} holds neither a GGUF nor safetensors; check the name"),
        _ => bail!(
            "hf:{repository} holds several models; add one to the name: {}",
            models
                .iter()
                .map(|file| format!("/{file}"))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    }
}

/// Whether a file's name marks it as a projector, a drafter or an importance matrix, as llama.cpp has it.
/// A model may have `imatrix` in its name too, but then beside its quant.
fn is_named_as_accessory(path: &str) -> bool {
    let name = file_name(Path::new(path));
    let is_quant = crate::pattern!(r"(?i)[-_.](i?q|tq)\d").is_match(&format!("-{name}"));
    let is_matrix = name.to_lowercase().contains("imatrix") && !is_quant;
    is_matrix
        || name.contains("mmproj")
        || crate::pattern!(r"^(mtp|eagle3|dflash|dspark)-").is_match(&name)
}

fn is_later_shard(name: &str) -> bool {
    shard_names(name).is_some_and(|names| names[0] != name)
}

/// The models in a folder and below it, each once. A damaged file is listed, so that it gets its reason.
pub fn list_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut models = Vec::new();
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .max_depth(3)
        .sort_by_file_name()
        .into_iter();
    for entry in entries.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    }) {
        let path = entry
            .with_context(|| format!("cannot list {}", folder.display()))?
            .into_path();
        if !path.is_file()
            || !path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
        {
            continue;
        }
        let first = shard_names(&file_name(&path))
            .map_or(path.clone(), |names| path.with_file_name(&names[0]));
        let is_accessory = || {
            Header::read(&first).is_ok_and(|header| {
                header.metadata.text("general.architecture") == Some("clip")
                    || matches!(
                        header.metadata.text("general.type"),
                        Some("mmproj" | "projector" | "imatrix" | "adapter")
                    )
            })
        };
        if !models.contains(&first) && !is_named_as_accessory(&file_name(&first)) && !is_accessory()
        {
            models.push(first);
        }
    }
    Ok(models)
}
