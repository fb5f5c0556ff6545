//! Turns what `-m` was given into a GGUF on disk.

use super::folder::{is_named_as_accessory, list_folder};
use super::hub::{RepositoryKind, Snapshot};
use super::{ModelFile, import, ollama, shards};
use crate::wording::file_name;
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};

/// Opens the model that a path, `hf:owner/name` or `ollama:name` stands for. It is downloaded and
/// imported first if need be.
pub fn locate(source: &str) -> Result<ModelFile> {
    if let Some(name) = source.strip_prefix("ollama:") {
        let mut model = ModelFile::open(&ollama::find(name)?)?;
        // Ollama names its files by their hashes.
        model.alias = Some(source.into());
        return Ok(model);
    }
    let path = match source.strip_prefix("hf:") {
        Some(name) => from_hub(name)?,
        None => from_path(source)?,
    };
    ModelFile::open(&path)
}

fn from_path(source: &str) -> Result<PathBuf> {
    let path = Path::new(source);
    if path.is_dir() {
        return from_folder(path);
    }
    ensure!(
        path.exists(),
        "there is no model at {source}; check the path, or write hf:owner/name to download one"
    );
    ensure!(
        !source.ends_with(".safetensors"),
        "{source} is only a part of a model; give the folder that holds it and config.json"
    );
    Ok(path.into())
}

/// The folder's safetensors once imported, or else its only GGUF.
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

/// The file that `name` ends in, or else the repository's safetensors once imported, or else its
/// only GGUF.
fn from_hub(name: &str) -> Result<PathBuf> {
    let mut parts = name.splitn(3, '/');
    let (Some(owner), Some(model)) = (parts.next(), parts.next()) else {
        bail!("hf:{name} is not hf:owner/name or hf:owner/name/file.gguf");
    };
    let repository = format!("{owner}/{model}");
    let snapshot = Snapshot::open(RepositoryKind::Model, &repository)?;
    if let Some(file) = parts.next() {
        return download_shards(&snapshot, file);
    }
    let files = &snapshot.files;
    if files.iter().any(|file| import::is_weight_file(file)) {
        return download_and_import(&snapshot, model);
    }
    download_shards(&snapshot, only_gguf(files, &repository)?)
}

/// Downloads every file of the model that `file` is a file of, and returns the first.
fn download_shards(snapshot: &Snapshot, file: &str) -> Result<PathBuf> {
    let mut paths = Vec::new();
    for shard in shards::all_names(file) {
        paths.push(snapshot.get(&shard)?);
    }
    Ok(paths.swap_remove(0))
}

fn download_and_import(snapshot: &Snapshot, name: &str) -> Result<PathBuf> {
    download_each(snapshot, import::is_settings_file)?;
    // Refuse an unknown architecture before gigabytes are downloaded.
    import::check_supported(&snapshot.folder)?;
    download_each(snapshot, import::is_weight_file)?;
    import::through_cache(&snapshot.folder, name)
}

fn download_each(snapshot: &Snapshot, is_wanted: fn(&str) -> bool) -> Result<()> {
    for file in &snapshot.files {
        if is_wanted(file) {
            snapshot.get(file)?;
        }
    }
    Ok(())
}

fn only_gguf<'a>(files: &'a [String], repository: &str) -> Result<&'a str> {
    let is_model = |file: &str| {
        file.ends_with(".gguf") && shards::is_first(file) && !is_named_as_accessory(file)
    };
    let models: Vec<&String> = files.iter().filter(|file| is_model(file)).collect();
    match models[..] {
        [only] => Ok(only),
        [] => bail!("hf:{repository} holds neither a GGUF nor safetensors; check the name"),
        _ => {
            let endings: Vec<String> = models.iter().map(|file| format!("/{file}")).collect();
            bail!(
                "hf:{repository} holds several models; add one to the name: {}",
                endings.join(", ")
            )
        }
    }
}
