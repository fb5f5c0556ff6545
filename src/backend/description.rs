//! From llama.cpp's log to the record's `effective`, with a warning for each setting that had no effect.

use super::Description;
use crate::llama::readback::Readback;
use crate::model::ModelFile;
use crate::record::{Effective, KvBytes};
use crate::spec::Variant;
use anyhow::Result;
use std::path::PathBuf;

/// `measured` is a context at `at_ctx`; `large` is one big enough that rounded MiB give exact bytes a token.
pub fn describe(
    model: &ModelFile,
    variant: &Variant,
    at_ctx: usize,
    measured: &Readback,
    large: &Readback,
    facts: Effective,
) -> Result<Description> {
    let first = measured.sections.first();
    let windows = measured
        .sections
        .iter()
        .filter(|section| section.is_window)
        .map(|section| section.bytes as u64);
    let global = large
        .sections
        .iter()
        .filter(|section| !section.is_window)
        .map(|section| section.bytes / section.cells.max(1) as f64);
    let kv_bytes = (first.is_some() || measured.recurrent_bytes > 0).then(|| KvBytes {
        fixed: measured.recurrent_bytes + windows.sum::<u64>(),
        per_token: global.sum::<f64>().round() as u64,
    });
    let resident = kv_bytes
        .zip(measured.buffer_bytes)
        .map(|(kv, buffers)| model.weight_bytes() + kv.at(at_ctx) + buffers);
    let effective = Effective {
        ctk: first.map(|section| section.k_type.clone()),
        ctv: first.map(|section| section.v_type.clone()),
        flash_attention: measured.flash_attention,
        k_rotated: first
            .and_then(|section| section.k_rotation)
            .map(|size| size > 0),
        v_rotated: first
            .and_then(|section| section.v_rotation)
            .map(|size| size > 0),
        model_path: crate::wording::without_home(&model.path().to_string_lossy()),
        model_sha256: model.hash()?,
        weight_bytes: model.weight_bytes(),
        bits_per_weight: model.bits_per_weight(),
        kv_bytes,
        buffer_bytes: measured.buffer_bytes,
        memory_bytes: variant.placement.ram.or(resident),
        micro_batch: variant.micro_batch(),
        spec: crate::wording::without_home(&variant.to_string()),
        ..facts
    };
    Ok(Description {
        warnings: surprises(variant, &effective),
        effective,
        streamed_bytes: None,
    })
}

fn surprises(variant: &Variant, effective: &Effective) -> Vec<String> {
    let mut warnings = Vec::new();
    for (side, asked, got) in [
        ("K", &variant.cache.k_type, &effective.ctk),
        ("V", &variant.cache.v_type, &effective.ctv),
    ] {
        match got {
            Some(got) if got != asked => warnings.push(format!(
                "the {side} cache was asked to be {asked}, but llama.cpp made it {got}"
            )),
            None if asked != "f16" => warnings.push(format!(
                "llama.cpp reported no {side} cache, so {asked} may have had no effect"
            )),
            _ => {}
        }
    }
    let placed = variant
        .placement
        .gpu_layers
        .is_some_and(|layers| layers != 0)
        || variant.placement.tensor_split.is_some()
        || variant.placement.cpu_moe_layers.is_some()
        || variant.placement.override_tensor.is_some();
    let checks = [
        (
            effective.flash_attention == Some(!variant.cache.flash_attention),
            "llama.cpp overrode the flash attention setting for this model",
        ),
        (
            effective.flash_attention == Some(true)
                && (variant.cache.k_type == "f32" || variant.cache.v_type == "f32"),
            "flash attention casts an f32 cache to f16 before using it; add fa=off to measure f32",
        ),
        (
            placed && effective.gpu_layers == 0,
            "no layer is on a GPU, so the offload settings had no effect",
        ),
        (
            effective.attention_fell_back,
            "the GPU has no kernel for this KV type, so attention moved to the CPU, which is slow; use equal K and V types of f16, q8_0 or q4_0",
        ),
    ];
    warnings.extend(
        checks
            .into_iter()
            .filter(|check| check.0)
            .map(|check| check.1.to_string()),
    );
    warnings
}

/// A build can only read a variable whose name is a C string in one of its files.
pub fn reads_variable(files: &[PathBuf], name: &str) -> Result<bool> {
    let pattern = regex::bytes::Regex::new(&format!(r"{}\x00", regex::escape(name)))?;
    for path in files {
        if pattern.is_match(&crate::sys::map(&std::fs::File::open(path)?)?) {
            return Ok(true);
        }
    }
    Ok(false)
}
