//! Imports a safetensors folder of the Llama or Granite MoE architecture to an f16 GGUF.

mod config;
mod tensors;
mod tokenizer;

use super::cached;
use super::gguf::{Metadata, Writer};
use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::ggml::TensorType;
use crate::notice;
use anyhow::{Context, Result};
use config::Config;
use std::path::{Path, PathBuf};

/// Raised whenever the same folder would give another file.
const VERSION: u32 = 1;
pub const SETTINGS_FILES: &[&str] = &[
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
];

fn unsupported(what: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "the importer does not know {what}; convert the model with llama.cpp's convert_hf_to_gguf.py and give the GGUF"
    )
}

pub fn is_weight_file(name: &str) -> bool {
    name.starts_with("model") && name.ends_with(".safetensors") && !name.contains('/')
}

/// Whether a file of this name in a model's folder is a part of the model.
pub fn is_imported(name: &str) -> bool {
    is_weight_file(name) || SETTINGS_FILES.contains(&name)
}

pub fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = std::fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.retain(|path| is_weight_file(&crate::wording::file_name(path)));
    files.sort();
    Ok(files)
}

pub fn check_supported(folder: &Path) -> Result<()> {
    if weight_files(folder)?.is_empty() {
        describe(folder, "").map(drop)
    } else {
        Ok(())
    }
}

fn describe(folder: &Path, name: &str) -> Result<(Config, Metadata)> {
    let config = Config::read(folder)?;
    let mut metadata = config.metadata(name)?;
    tokenizer::describe(folder, &config, &mut metadata)?;
    Ok((config, metadata))
}

pub fn through_cache(folder: &Path, name: &str) -> Result<PathBuf> {
    Config::read(folder)?;
    let weights = weight_files(folder)?;
    let settings = SETTINGS_FILES
        .iter()
        .map(|file| folder.join(file))
        .filter(|path| path.exists());
    let sources: Vec<_> = settings.chain(weights.iter().cloned()).collect();
    let sources = PinnedFile::all(sources)?;
    let path = cached::path_for(
        &digest::of_value(&("import", VERSION, name, pinned::joint_hash(&sources))),
        &format!("{name}-f16"),
    )?;
    let bytes = weights
        .iter()
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum();
    cached::ensure(&path, bytes, |target| {
        convert(folder, name, &weights, target)
            .with_context(|| format!("cannot import {}", folder.display()))?;
        pinned::check_all_untouched(&sources)?;
        Ok(Vec::new())
    })?;
    Ok(path)
}

fn convert(folder: &Path, name: &str, weights: &[PathBuf], target: &Path) -> Result<()> {
    let (config, metadata) = describe(folder, name)?;
    let transfers = tensors::plan(&config, weights)?;
    let mut table: Vec<_> = transfers
        .iter()
        .map(|transfer| transfer.target.clone())
        .collect();
    let rope_factors = config.rope_factors()?;
    if let Some(factors) = &rope_factors {
        table.push(super::gguf::Tensor::planned(
            "rope_freqs.weight",
            vec![factors.len() as u64],
            TensorType::F32,
        )?);
    }
    let bar = notice::byte_bar(
        &format!("importing {name}"),
        table.iter().map(|tensor| tensor.bytes).sum(),
    );
    let writer = Writer::start(
        &std::fs::File::options().write(true).open(target)?,
        &metadata,
        table,
    )?;
    for transfer in &transfers {
        crate::interrupt::check()?;
        transfer.run(&writer)?;
        bar.inc(transfer.target.bytes);
    }
    rope_factors.map_or(Ok(()), |factors| {
        writer.write("rope_freqs.weight", 0, bytemuck::cast_slice(&factors))
    })
}
