//! Finds out how a variant would run by simulating it, which reads no weights.

use super::parts::Divider;
use super::shapes;
use crate::backend::description::Observed;
use crate::backend::{Demand, Description, Effective};
use crate::disk::digest;
use crate::failure::Unsupported;
use crate::llama::readback::{self, Readback};
use crate::llama::{self, Context, Load, Model, Shape, pager};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;

/// At this many cells, sizes logged to 0.01 MiB give the bytes of one cell exactly.
const EXACT_SIZE_CELLS: usize = 1 << 16;

pub fn describe(
    file: &ModelFile,
    variant: &Variant,
    threads: usize,
    demand: &Demand,
) -> Result<Description> {
    let model = Model::load(file.path(), variant, Load::Simulated).map_err(unsupported)?;
    let simulate = |variant: &Variant, tokens| -> Result<Readback> {
        let shape = Shape::single(tokens, variant.micro_batch(), threads);
        let context = Context::new(&model, variant, shape).map_err(unsupported)?;
        Ok(Readback::of(&context.log.text))
    };
    let readback = simulate(variant, demand.at_ctx)?;
    let gpu_layers = readback::gpu_layers(&model.log.text);
    // Attention that leaves the GPU splits the graph more often than it does with an f16 cache.
    let attention_fell_back = gpu_layers > 0
        && readback.graph_splits
            > simulate(&variant.with_plain_cache(), demand.at_ctx)?.graph_splits;
    let observed = Observed {
        model: file,
        variant,
        at_ctx: demand.at_ctx,
        readback: &readback,
        largest_readback: &simulate(variant, EXACT_SIZE_CELLS)?,
        machine: Effective {
            device: devices_in_use(gpu_layers)?,
            gpu_layers,
            attention_fell_back,
            cpu_features: llama::cpu_features()?,
            threads,
            build: llama::version(),
            build_sha256: digest::of_this_program()?,
            ..Effective::default()
        },
    };
    let mut description = observed.describe()?;
    if let Some(budget) = variant.placement.ram {
        let shapes = shapes::largest(demand, Divider::new(file, threads));
        description.streamed_bytes = Some(pager::streamed_bytes(file, &model, variant, &shapes)?);
        description.warnings.extend(pager::shortage(budget));
    }
    Ok(description)
}

fn devices_in_use(gpu_layers: u32) -> Result<String> {
    let mut names = Vec::new();
    for device in llama::devices()? {
        if gpu_layers > 0 || !device.is_gpu {
            names.push(format!("{}: {}", device.name, device.description));
        }
    }
    Ok(names.join("; "))
}

fn unsupported(error: anyhow::Error) -> Unsupported {
    Unsupported(format!("{error:#}"))
}
