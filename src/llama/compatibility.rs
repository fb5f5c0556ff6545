//! Refuses, from the header alone, what llama.cpp would refuse, crash on or silently ignore.

use crate::ggml::TensorType;
use crate::llama;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, bail, ensure};

/// What holds in every build. A type that only a fork knows passes.
pub fn check(model: &ModelFile, variant: &Variant) -> Result<()> {
    for (key, side, name) in [
        ("ctk", "key", &variant.cache.k_type),
        ("ctv", "value", &variant.cache.v_type),
    ] {
        let Some(kind) = TensorType::named(name).filter(|kind| kind.is_quantized()) else {
            continue;
        };
        ensure!(
            key == "ctk" || variant.cache.flash_attention,
            "a quantized V cache needs flash attention; drop fa=off, or use ctv=f16"
        );
        for head in [false, true]
            .into_iter()
            .filter_map(|in_window| model.head_size(side, in_window))
        {
            ensure!(
                kind.bytes(head).is_some(),
                "{name} works in blocks of {}, which do not divide this model's head size of {head}; use {key}=f16 or bf16",
                kind.block()
            );
        }
    }
    ensure!(
        !model.is_mla() || variant.cache.k_type == variant.cache.v_type,
        "this model uses MLA, which keeps K and V in one cache; give ctk and ctv the same type"
    );
    Ok(())
}

/// What holds in the linked llama.cpp.
pub fn check_native(model: &ModelFile, variant: &Variant) -> Result<()> {
    variant.check_known_keys()?;
    TensorType::for_cache(&variant.cache.k_type)?;
    TensorType::for_cache(&variant.cache.v_type)?;
    check(model, variant)?;
    ensure!(
        variant.source.bin.is_none(),
        "`bin` names llama.cpp's programs, which the native backend does not use; drop it, or use --backend llamacpp"
    );
    for (key, switch) in [
        ("attn_rot_k", variant.cache.rotate_k),
        ("attn_rot_v", variant.cache.rotate_v),
    ] {
        ensure!(
            switch.is_none(),
            "this build ignores `{key}`, which only forks have; use attn_rot_disable=1, or run the fork with --bin-dir"
        );
    }
    if let Some(tensor) = model.tensors().find(|tensor| tensor.kind().is_none()) {
        bail!(
            "tensor {} has type {}, which this build does not know; run the fork that made it with --bin-dir",
            tensor.name,
            tensor.type_id
        );
    }
    ensure!(
        variant.placement.ram.is_none() || cfg!(target_os = "linux"),
        "a RAM budget needs Linux; drop `ram`"
    );
    ensure!(
        variant.placement.ram.is_none()
            || variant
                .placement
                .gpu_layers
                .is_none_or(|layers| layers == 0),
        "a RAM budget pages into main memory only; drop -ngl or `ram`"
    );
    llama::Model::check_placement(variant)
}

pub fn check_same_vocabulary(reference: &ModelFile, other: &ModelFile) -> Result<()> {
    let (ours, theirs) = (reference.vocabulary(), other.vocabulary());
    let difference = match ours.iter().zip(theirs).position(|(a, b)| a != b) {
        _ if ours.len() != theirs.len() => {
            format!("{} tokens against {}", theirs.len(), ours.len())
        }
        Some(token) => format!("token {token} differs"),
        None => return Ok(()),
    };
    bail!(
        "{} has another vocabulary than {} ({difference}); compare files made from the same model",
        other.name(),
        reference.name()
    )
}
