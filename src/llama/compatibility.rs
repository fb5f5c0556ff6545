//! Refuses, from the header alone, what llama.cpp would refuse, crash on or silently ignore.

use super::cache_kind::has_compressed_cache;
use super::{Model, pager};
use crate::ggml::TensorType;
use crate::model::{ModelFile, Reach, Side};
use crate::spec::Variant;
use anyhow::{Result, bail, ensure};

/// Checks the rules that hold in every build. A cache type that only a fork knows passes.
pub fn check(model: &ModelFile, variant: &Variant) -> Result<()> {
    let cache = &variant.cache;
    check_blocks_fit_heads(model, Side::K, &cache.k_type)?;
    ensure!(
        cache.flash_attention || quantized_type(&cache.v_type).is_none(),
        "a quantized V cache needs flash attention; drop fa=off, or use ctv=f16"
    );
    check_blocks_fit_heads(model, Side::V, &cache.v_type)?;
    ensure!(
        !model.is_mla() || cache.k_type == cache.v_type,
        "this model uses MLA, which keeps K and V in one cache; give ctk and ctv the same type"
    );
    ensure!(
        !has_compressed_cache(model) || cache.k_type == cache.v_type,
        "this model keeps K and V in one compressed cache; give ctk and ctv the same type"
    );
    Ok(())
}

fn quantized_type(name: &str) -> Option<TensorType> {
    TensorType::named(name).filter(|kind| kind.is_quantized())
}

fn check_blocks_fit_heads(model: &ModelFile, side: Side, type_name: &str) -> Result<()> {
    let Some(kind) = quantized_type(type_name) else {
        return Ok(());
    };
    let spec_key = match side {
        Side::K => "ctk",
        Side::V => "ctv",
    };
    for reach in [Reach::Global, Reach::Window] {
        let Some(head_size) = model.head_size(side, reach) else {
            continue;
        };
        ensure!(
            kind.bytes(head_size).is_some(),
            "{type_name} works in blocks of {}, \
             which do not divide this model's head size of {head_size}; use {spec_key}=f16 or bf16",
            kind.block()
        );
    }
    Ok(())
}

/// As [`check`], with the further rules of the linked llama.cpp.
pub fn check_native(model: &ModelFile, variant: &Variant) -> Result<()> {
    variant.check_known_keys()?;
    TensorType::for_cache(&variant.cache.k_type)?;
    TensorType::for_cache(&variant.cache.v_type)?;
    check(model, variant)?;
    check_no_ignored_keys(variant)?;
    check_tensor_types(model)?;
    check_ram_budget(variant)?;
    Model::check_placement(variant)
}

fn check_no_ignored_keys(variant: &Variant) -> Result<()> {
    ensure!(
        !variant.source.names_programs(),
        "`bin` names llama.cpp's programs, which the native backend does not use; \
         drop it, or use --backend llamacpp"
    );
    let fork_switches = [
        ("attn_rot_k", variant.cache.rotate_k),
        ("attn_rot_v", variant.cache.rotate_v),
    ];
    for (key, switch) in fork_switches {
        ensure!(
            switch.is_none(),
            "this build ignores `{key}`, which only forks have; \
             use attn_rot_disable=1, or run the fork with --bin-dir"
        );
    }
    Ok(())
}

fn check_tensor_types(model: &ModelFile) -> Result<()> {
    for tensor in model.tensors() {
        ensure!(
            tensor.kind().is_some(),
            "tensor {} has type {}, which this build does not know; \
             run the fork that made it with --bin-dir",
            tensor.name,
            tensor.type_id
        );
    }
    Ok(())
}

fn check_ram_budget(variant: &Variant) -> Result<()> {
    if variant.placement.ram.is_none() {
        return Ok(());
    }
    ensure!(pager::IS_AVAILABLE, "a RAM budget needs Linux; drop `ram`");
    ensure!(
        matches!(variant.placement.gpu_layers, None | Some(0)),
        "a RAM budget pages into main memory only; drop -ngl or `ram`"
    );
    Ok(())
}

/// Fails unless both models have the same tokens in the same order.
pub fn check_same_vocabulary(reference: &ModelFile, other: &ModelFile) -> Result<()> {
    let Some(difference) = vocabulary_difference(reference, other) else {
        return Ok(());
    };
    bail!(
        "{} has another vocabulary than {} ({difference}); compare files made from the same model",
        other.name(),
        reference.name()
    )
}

fn vocabulary_difference(reference: &ModelFile, other: &ModelFile) -> Option<String> {
    let ours = reference.vocabulary();
    let theirs = other.vocabulary();
    if ours.len() != theirs.len() {
        return Some(format!("{} tokens against {}", theirs.len(), ours.len()));
    }
    let token = ours.iter().zip(theirs).position(|(a, b)| a != b)?;
    Some(format!("token {token} differs"))
}
