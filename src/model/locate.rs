//! Turns what `-m` was given into a GGUF on disk.

use super::folder::list_folder;
use super::hub::Snapshot;
use super::quants::{self, Quants};
use super::{Awaited, ModelFile, import, ollama, shards};
use crate::notice;
use crate::spec::hub_name::{HubName, Part};
use crate::wording::{count, file_name};
use anyhow::{Context, Result, bail, ensure};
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
    let path = match HubName::of_source(source)? {
        Some(named) => from_hub(&named)?,
        None => from_path(source)?,
    };
    ModelFile::open(&path)
}

/// Learns enough of a GGUF on the hub to put its download off, and keeps that in `folder`. `None`
/// for any other model, which is to be located at once.
pub fn await_download(source: &str, folder: &Path) -> Result<Option<Awaited>> {
    let Some(named) = HubName::of_source(source)? else {
        return Ok(None);
    };
    let snapshot = Snapshot::of_model(&named)?;
    match named_gguf(&snapshot, &named)? {
        Some(file) => Awaited::of(source, &snapshot, file, folder),
        None => Ok(None),
    }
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

/// The file or the quant that is named, or else the repository's safetensors once imported, or
/// else its only GGUF.
fn from_hub(named: &HubName) -> Result<PathBuf> {
    let snapshot = Snapshot::of_model(named)?;
    match named_gguf(&snapshot, named)? {
        Some(file) => download_shards(&snapshot, file),
        None => download_and_import(&snapshot, &named.name),
    }
}

/// `None` if the name stands for safetensors.
fn named_gguf<'a>(snapshot: &'a Snapshot, named: &'a HubName) -> Result<Option<&'a str>> {
    match &named.part {
        Part::File(file) => Ok(Some(file)),
        Part::Quant(tag) => tagged_gguf(snapshot, named, tag).map(Some),
        Part::Whole if has_safetensors(snapshot) => Ok(None),
        Part::Whole => only_gguf(snapshot, named).map(Some),
    }
}

/// One of the models that a repository holds.
pub struct Listed {
    pub named: HubName,
    /// What tells it from the others, such as `Q4_K_M`. `None` if the repository's name does.
    pub short_name: Option<String>,
}

/// The models that a name stands for: all of a repository's, unless it names one. Nothing is
/// downloaded.
pub fn list_repository(named: &HubName) -> Result<Vec<Listed>> {
    let as_named = Listed {
        named: named.clone(),
        short_name: None,
    };
    if named.part != Part::Whole {
        return Ok(vec![as_named]);
    }
    let snapshot = Snapshot::of_model(named)?;
    let quants = Quants::among(&snapshot.files);
    let mut models = Vec::new();
    for &file in quants.files() {
        models.push(Listed {
            named: named.with_part(Part::File(file.into())),
            short_name: Some(quants.short_name(file)),
        });
    }
    if has_safetensors(&snapshot) {
        models.insert(0, as_named);
    } else if snapshot.is_from_cache() {
        notice::warn(format!(
            "only the cached files of {named} are known, and it may hold more quants; run this \
             again with the hub in reach"
        ));
    } else if let [only] = &mut models[..] {
        *only = as_named;
    }
    let place = place_searched(&snapshot, named);
    ensure!(!models.is_empty(), holds_no_model(&place));
    notice::note(format!("{place} holds {}", count(models.len(), "model")));
    Ok(models)
}

fn has_safetensors(snapshot: &Snapshot) -> bool {
    let mut files = snapshot.files.iter();
    files.any(|file| import::is_weight_file(file))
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

fn only_gguf<'a>(snapshot: &'a Snapshot, named: &HubName) -> Result<&'a str> {
    let quants = Quants::among(&snapshot.files);
    let place = place_searched(snapshot, named);
    match quants.files() {
        [only] => Ok(only),
        [] => bail!(holds_no_model(&place)),
        _ => bail!(
            "{place} holds several models; add one to the name: {}",
            quants.endings()
        ),
    }
}

fn tagged_gguf<'a>(snapshot: &'a Snapshot, named: &HubName, tag: &str) -> Result<&'a str> {
    let quants = Quants::among(&snapshot.files);
    let place = place_searched(snapshot, named);
    ensure!(
        !quants.files().is_empty(),
        "{place} holds no GGUF; name a repository that does, or drop :{tag} and make the quant \
         from safetensors with --quant or quant="
    );
    let file = quants.pick(tag).with_context(|| format!("in {place}"))?;
    if !quants::is_whole_quant(file, tag) {
        notice::note_once(format!("taking {file} for {named}"));
    }
    Ok(file)
}

/// For messages. Offline, the files that are not cached are unknown.
fn place_searched(snapshot: &Snapshot, named: &HubName) -> String {
    let repository = named.with_part(Part::Whole);
    if snapshot.is_from_cache() {
        format!("the cached copy of {repository}")
    } else {
        repository.to_string()
    }
}

fn holds_no_model(place: &str) -> String {
    format!("{place} holds neither a GGUF nor safetensors; check the name")
}
