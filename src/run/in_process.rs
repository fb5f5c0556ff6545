//! Gets one variant ready for a command that runs it in its own process, such as `chat`.

use super::trial_load;
use crate::llama::fitting::{GpuRoom, Tenant};
use crate::llama::{self, Shape, compatibility, pager};
use crate::model::ModelFile;
use crate::model::tokenizer_settings::warning_of_missing_splitter;
use crate::notice;
use crate::spec::Variant;
use crate::weights::{Resources, Weights};
use anyhow::Result;

/// Sets how many threads this process's own parallel work takes.
pub fn start_thread_pool(threads: usize) {
    // It fails only if the pool has been started before.
    let _ = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_global();
}

/// Sets the variant's variables, checks it, and gives its weights, made from `source` if need be.
pub fn prepare(source: ModelFile, variant: &Variant, threads: usize) -> Result<ModelFile> {
    let placement = &variant.placement;
    for (name, value) in &placement.env {
        llama::environment::set_for_process(name, value)?;
    }
    llama::environment::prepare_rotation_switch(variant.cache.rotation_disabled)?;
    compatibility::check_native(&source, variant)?;
    trial_load::check(&source, variant)?;
    let warnings = [
        warning_of_missing_splitter(&source),
        placement.ram.and_then(pager::shortage),
    ];
    for warning in warnings.iter().flatten() {
        notice::warn(warning);
    }
    start_thread_pool(threads);
    if !variant.recipe.makes_weights() {
        return Ok(source);
    }
    let resources = Resources {
        threads,
        ram: placement.ram,
    };
    let made = Weights::of(&source, &variant.recipe)?.ensure(resources)?;
    notice::warn_all(&made.warnings);
    Ok(made.file)
}

/// The variant with as many layers on the GPUs as fit there, or in `vram`, beside a context of
/// `tokens`. One that chooses its layers itself stays as it is.
pub fn fitted(
    file: &ModelFile,
    variant: &Variant,
    tokens: usize,
    vram: Option<u64>,
) -> Result<Variant> {
    let placement = &variant.placement;
    if placement.gpu_layers.is_some() || placement.shuns_gpus() || !llama::has_gpu()? {
        if vram.is_some() {
            notice::warn("--vram has no effect without a GPU, or with -ngl");
        }
        return Ok(variant.clone());
    }
    let tenant = Tenant {
        file,
        variant,
        shapes: vec![Shape::single(tokens, variant.micro_batch(), 1)],
    };
    let layers = GpuRoom::now(vram)?.most_layers(&[tenant]);
    if let Some(layers) = layers {
        notice::note(format!(
            "the GPU has no room for all layers, so it takes {layers}; give -ngl to choose"
        ));
    }
    Ok(variant.with_gpu_layers(layers))
}
