//! Weights quantized by one of llama-quantize's presets, such as `q4_k_m`.

use super::imatrix::{self, Importance};
use super::method::{Making, Method, Plan};
use crate::disk::digest;
use crate::llama::quantize::{Preset, quantize};
use crate::llama::{BINDINGS, preset_types};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A preset's name, and the importance matrix that guides it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    name: String,
    imatrix: Option<PathBuf>,
}

/// Checks the preset and its importance matrix, and gives the identity of the result.
pub fn plan(source: &ModelFile, name: &str, imatrix: Option<&Path>) -> Result<Plan> {
    let preset = Preset::named(name, imatrix.is_some())?;
    let imatrix_hash = imatrix.map(checked_hash).transpose()?;
    let options = Options {
        name: name.into(),
        imatrix: imatrix.map(std::path::absolute).transpose()?,
    };
    Ok(Plan {
        method: Method::Quant(options),
        identity: digest::of_value(&(BINDINGS, source.hash()?, name, imatrix_hash)),
        suffix: name.into(),
        rough_bytes: (source.parameters() as f64 * preset.rough_bits / 8.0) as u64,
    })
}

/// Reads the importance matrix first, so that a damaged one is refused before anything runs.
fn checked_hash(imatrix: &Path) -> Result<String> {
    imatrix::read(imatrix)?;
    digest::of_file(imatrix)
}

/// The tensors that [`make`] would write.
pub fn planned_tensors(options: &Options, source: &ModelFile) -> Result<Vec<Tensor>> {
    let has_imatrix = options.imatrix.is_some();
    let preset = Preset::named(&options.name, has_imatrix)?;
    let new_types = preset_types(source.path(), preset, has_imatrix)?;
    let planned = |tensor: &Tensor| match new_types.get(&tensor.name) {
        Some(&kind) => Tensor::planned(&tensor.name, tensor.shape.clone(), kind),
        None => Ok(tensor.clone()),
    };
    source.tensors().map(planned).collect()
}

/// Quantizes the source, and returns the warnings.
pub fn make(options: &Options, making: &Making) -> Result<Vec<String>> {
    let importance = match &options.imatrix {
        Some(path) => imatrix::read(path)?,
        None => Importance::new(),
    };
    let preset = Preset::named(&options.name, options.imatrix.is_some())?;
    let threads = making.resources.threads;
    let mut warnings = quantize(making.source, making.target, preset, &importance, threads)?;
    if ModelFile::open_headers(making.source)?.is_quantized() {
        warnings.push(
            "it was made from weights that are already quantized, and is no better than those; \
             make it from the f16 or bf16 model"
                .into(),
        );
    }
    Ok(warnings)
}
