//! Makes llama.cpp leave more room for a model's graph.
//!
//! It sizes its scheduler's table for a graph's nodes, but keeps the weights and caches in it too.
//! A Granite MoE with a rotated K and V overflows the table and aborts. No setting enlarges it, but
//! every adapter that the model has loaded does, even one that no context applies.

use super::model::RawModel;
use super::{ffi, log};
use crate::ggml::TensorType;
use crate::model::ModelFile;
use crate::model::gguf::{Metadata, Tensor, Writer};
use anyhow::{Result, ensure};
use std::path::Path;

/// llama.cpp allows eight nodes for each weight, and six more for each that an adapter covers.
/// So covering one weight in three gives a quarter more, which holds the weights and the caches.
const WEIGHTS_PER_COVERED: usize = 3;

/// Loads an adapter of zeros into the model that was loaded from `path`.
pub(super) fn enlarge(model: &RawModel, path: &Path) -> Result<()> {
    let adapter = tempfile::NamedTempFile::new()?;
    write_adapter(&ModelFile::open_headers(path)?, adapter.as_file())?;
    let c_path = crate::sys::c_path(adapter.path())?;
    // SAFETY: the model is live, and frees its adapters when it is freed.
    let load = || unsafe { ffi::llama_adapter_lora_init(model.as_ptr(), c_path.as_ptr()) };
    let (loaded, log) = log::capture(load);
    ensure!(!loaded.is_null(), log.cause());
    Ok(())
}

fn write_adapter(model: &ModelFile, file: &std::fs::File) -> Result<()> {
    let mut metadata = Metadata::default();
    metadata.set("general.type", "adapter");
    metadata.set("general.architecture", model.architecture());
    metadata.set("adapter.type", "lora");

    let mut factors = Vec::new();
    for weight in covered_weights(model) {
        let factor = |suffix: &str, shape| {
            Tensor::planned(format!("{}.{suffix}", weight.name), shape, TensorType::F16)
        };
        factors.push(factor("lora_a", vec![weight.row_length(), 1])?);
        factors.push(factor("lora_b", vec![1, weight.rows_per_matrix()])?);
    }
    Writer::start(file, &metadata, factors)?;
    Ok(())
}

/// Among the weights that llama.cpp loads, those whose factors take the least memory.
fn covered_weights(model: &ModelFile) -> Vec<&Tensor> {
    let layers = model.layers_run().unwrap_or(0);
    let is_run = |weight: &&Tensor| weight.layer().is_some_and(|layer| layer < layers);
    let mut weights: Vec<&Tensor> = model.tensors().filter(is_run).collect();
    weights.sort_by_key(|weight| weight.row_length() + weight.rows_per_matrix());
    weights.truncate(model.tensors().count().div_ceil(WEIGHTS_PER_COVERED));
    weights
}
