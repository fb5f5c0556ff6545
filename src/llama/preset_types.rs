//! The tensor types that a preset would choose, from a dry run of llama.cpp's quantizer.

use super::presets::Preset;
use super::{ffi, log};
use crate::ggml::TensorType;
use crate::sys;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::Path;
use std::ptr::null;

/// By name, the new type of each tensor of `source` that `preset` changes. Only headers are read.
pub fn preset_types(
    source: &Path,
    preset: Preset,
    has_imatrix: bool,
) -> Result<HashMap<String, TensorType>> {
    super::start()?;
    // Some types depend on whether there is a matrix, but none on what it holds.
    let empty_imatrix = [ffi::llama_model_imatrix_data {
        name: null(),
        data: null(),
        size: 0,
    }];
    // SAFETY: it returns plain data.
    let mut params = unsafe { ffi::llama_model_quantize_default_params() };
    params.ftype = preset.ftype;
    params.allow_requantize = true;
    params.dry_run = true;
    if has_imatrix {
        params.imatrix = empty_imatrix.as_ptr();
    }
    let from = sys::c_path(source)?;
    // SAFETY: the paths and the matrix outlive the call, and a dry run writes no file.
    let (status, log) =
        log::capture(|| unsafe { ffi::llama_model_quantize(from.as_ptr(), c"".as_ptr(), &params) });
    let shown = source.display();
    ensure!(
        status == 0,
        "llama.cpp cannot quantize {shown}: {}",
        log.cause()
    );

    let change = pattern!(r"(?m)^\[ *\d+/ *\d+\] (\S+) .* MiB -> .* MiB \((\w+)\)$");
    let mut types = HashMap::new();
    for found in change.captures_iter(&log.text) {
        let (_line, [tensor, type_name]) = found.extract();
        let kind = TensorType::named(&type_name.to_lowercase())
            .with_context(|| format!("llama.cpp chose the unknown type {type_name}"))?;
        types.insert(tensor.into(), kind);
    }
    Ok(types)
}
