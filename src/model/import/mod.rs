//! Imports a folder of safetensors to a GGUF. `architectures.rs` lists the models it knows, and
//! `converter.rs` hands any other to the user's own script.

mod architectures;
mod config;
mod converter;
mod metadata;
mod options;
mod plan;
mod rope;
mod setting_types;
mod stored;
mod tokenizer;
mod transfer;

pub use options::{MatrixType, Options};

use super::cached;
use super::gguf::{Tensor, Writer};
use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::ggml::TensorType;
use crate::wording::file_name;
use crate::{interrupt, notice};
use anyhow::{Context, Result};
use config::Checkpoint;
use converter::Conversion;
use metadata::Description;
use rope::Rope;
use std::fs::File;
use std::path::{Path, PathBuf};
use transfer::Transfer;

/// A part of the cache key. Raised whenever the same folder would give another file.
const VERSION: u32 = 2;
/// The files of a model's folder, apart from its weights, that decide what is imported.
const SETTINGS_FILES: &[&str] = &[
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
];
const ROPE_FACTORS_TENSOR: &str = "rope_freqs.weight";
const ROUNDING_WARNING: &str = "its weights are not bf16, so --import-type bf16 rounds them; f16 \
                                keeps three more bits of each, if they fit in it";

/// The error for a model that the importer cannot handle.
fn unsupported(what: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "the importer does not know {what}; \
         add --converter with the path of llama.cpp's convert_hf_to_gguf.py"
    )
}

/// A converter reads any that the index names. `consolidated` is a second copy of the weights.
pub fn is_weight_file(name: &str) -> bool {
    let is_wanted = match Options::current().converter {
        Some(_) => !name.starts_with("consolidated"),
        None => name.starts_with("model"),
    };
    is_wanted && name.ends_with(".safetensors") && !name.contains('/')
}

/// Whether a file of this name is needed beside the weights. A converter needs more of them.
pub fn is_settings_file(name: &str) -> bool {
    match Options::current().converter {
        Some(_) => converter::is_settings_file(name),
        None => SETTINGS_FILES.contains(&name),
    }
}

/// Whether a file of this name in a model's folder is a part of the model.
pub fn is_imported(name: &str) -> bool {
    is_weight_file(name) || is_settings_file(name)
}

/// The folder's safetensors files, in the order of their names.
pub fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    files_named(folder, is_weight_file)
}

/// The files of a folder whose names are wanted, in the order of those.
fn files_named(folder: &Path, is_wanted: fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if is_wanted(&file_name(&path)) && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn total_bytes(files: &[PathBuf]) -> u64 {
    let stats = files.iter().filter_map(|file| file.metadata().ok());
    stats.map(|stats| stats.len()).sum()
}

/// Refuses a model by its settings files alone, while its weights are yet to be downloaded.
pub fn check_supported(folder: &Path) -> Result<()> {
    let options = Options::current();
    if let Some(script) = &options.converter {
        return converter::check_exists(script);
    }
    if weight_files(folder)?.is_empty() {
        metadata::describe(&Checkpoint::open(folder)?, "", options.matrix_type)?;
    }
    Ok(())
}

/// The folder's model as a GGUF in the cache. It is imported or converted unless it is there.
pub fn through_cache(folder: &Path, name: &str) -> Result<PathBuf> {
    Options::mark_applied();
    let options = Options::current();
    let Some(script) = &options.converter else {
        return import_through_cache(folder, name, options.matrix_type);
    };
    let conversion = Conversion {
        script,
        folder,
        name,
        matrix_type: options.matrix_type,
    };
    conversion.through_cache()
}

fn import_through_cache(folder: &Path, name: &str, matrix_type: MatrixType) -> Result<PathBuf> {
    // Refuse an unknown architecture before gigabytes are hashed.
    Checkpoint::open(folder)?;
    let weights = weight_files(folder)?;
    let pins = pin_sources(folder, &weights)?;
    let recipe = match matrix_type {
        MatrixType::F16 => "import",
        MatrixType::Bf16 => "import as bf16",
    };
    let key = digest::of_value(&(recipe, VERSION, name, pinned::joint_hash(&pins)));
    let path = cached::path_for(&key, &format!("{name}-{}", matrix_type.tensor_type()))?;

    let warnings = cached::ensure(&path, total_bytes(&weights), |target| {
        let warnings = write_gguf(folder, name, matrix_type, &weights, target)
            .with_context(|| format!("cannot import {}", folder.display()))?;
        pinned::check_all_untouched(&pins)?;
        Ok(warnings)
    })?;
    for warning in warnings {
        notice::warn(format!("{name}: {warning}"));
    }
    Ok(path)
}

/// Pins the settings files that the folder has, and then the weights.
fn pin_sources(folder: &Path, weights: &[PathBuf]) -> Result<Vec<PinnedFile>> {
    let settings = SETTINGS_FILES.iter().map(|file| folder.join(file));
    let mut sources: Vec<PathBuf> = settings.filter(|path| path.exists()).collect();
    sources.extend_from_slice(weights);
    PinnedFile::all(sources)
}

/// Returns warnings of where the GGUF will not behave as the model does in transformers.
pub fn write_gguf(
    folder: &Path,
    name: &str,
    matrix_type: MatrixType,
    weights: &[PathBuf],
    target: &Path,
) -> Result<Vec<String>> {
    let checkpoint = Checkpoint::open(folder)?;
    let Description {
        metadata,
        mut warnings,
    } = metadata::describe(&checkpoint, name, matrix_type)?;
    let transfers = plan::transfers(&checkpoint, weights, matrix_type)?;
    if transfers.iter().any(Transfer::rounds_to_bf16) {
        warnings.push(ROUNDING_WARNING.into());
    }
    let rope_factors = Rope::of(&checkpoint.config).frequency_factors()?;

    let mut tensors = Vec::new();
    for transfer in &transfers {
        tensors.push(transfer.target.clone());
    }
    if let Some(factors) = &rope_factors {
        let shape = vec![factors.len() as u64];
        let tensor = Tensor::planned(ROPE_FACTORS_TENSOR, shape, TensorType::F32)?;
        tensors.push(tensor);
    }

    let total_bytes = tensors.iter().map(|tensor| tensor.bytes).sum();
    let bar = notice::byte_bar(&format!("importing {name}"), total_bytes);
    let file = File::options().write(true).open(target)?;
    let writer = Writer::start(&file, &metadata, tensors)?;
    for transfer in &transfers {
        interrupt::check()?;
        transfer.run(&writer)?;
        bar.inc(transfer.target.bytes);
    }
    if let Some(factors) = &rope_factors {
        writer.write(ROPE_FACTORS_TENSOR, 0, bytemuck::cast_slice(factors))?;
    }
    Ok(warnings)
}
