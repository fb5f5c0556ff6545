//! How fast ternary experts run: measured on llama.cpp's kernels, and projected for a model that
//! must be paged.

mod projection;
mod timing;

pub use projection::Projected;
pub use timing::Timing;

use super::Options;
use super::layout::Layout;
use crate::llama::pager;
use crate::model::ModelFile;
use crate::weights::Resources;
use anyhow::Result;
use projection::{TokenCost, Traffic};
use serde::Serialize;
use timing::Timings;

/// The hit rates of the expert cache for which the speed is projected.
const HIT_RATES: [f64; 7] = [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0];

/// The machine to project for. A bandwidth that is not given is measured on this one.
#[derive(Clone, Copy)]
pub struct Machine {
    /// In bytes a second.
    pub memory_bandwidth: Option<f64>,
    /// Of the disk or link that experts load over, in bytes a second.
    pub link_bandwidth: Option<f64>,
    /// The share of misses that a prefetcher would foresee, from 0 to 1.
    pub prefetch_accuracy: f64,
}

/// A run of the ternary model under the pager, as a check on the projection.
#[derive(Debug, Serialize)]
pub struct Paged {
    pub measured_tokens_per_s: f64,
    /// At the hit rate that the pager really got.
    pub projection: Projected,
}

/// The measured speeds, and the projection with what it assumes.
#[derive(Debug, Serialize)]
pub struct Speeds {
    pub source: Timing,
    pub ternary: Timing,
    pub memory_bandwidth: f64,
    pub link_bandwidth: f64,
    pub prefetch_accuracy: f64,
    /// Worked out, not measured.
    pub projection: Vec<Projected>,
    pub paged: Option<Paged>,
}

/// `converted` is the ternary model, if it exists. Without it, `source` may be a header alone.
pub fn measure(
    source: &ModelFile,
    converted: Option<&ModelFile>,
    options: &Options,
    machine: Machine,
    resources: Resources,
) -> Result<Speeds> {
    let layout = Layout::of(source, options)?;
    let timings = Timings::measure(&layout, converted, resources.threads)?;

    let chosen = layout.choose(&options.selection, &layout.moe_layers())?;
    let tensors = match converted {
        Some(model) => model.tensors().cloned().collect(),
        None => layout.planned_tensors(&chosen),
    };
    let traffic = Traffic::of(&tensors, layout.experts_used())?;
    let memory_bandwidth = machine
        .memory_bandwidth
        .unwrap_or_else(timing::memory_bandwidth);
    let link_bandwidth = match machine.link_bandwidth {
        Some(given) => given,
        None => pager::disk_bandwidth(converted.unwrap_or(source).path(), traffic.slice_bytes)?,
    };

    let resident_s = if machine.memory_bandwidth.is_some() {
        // Timings from this machine say nothing of another.
        (traffic.dense_bytes + traffic.routed_bytes) / memory_bandwidth
    } else {
        let ternary_share = chosen.len() as f64 / layout.layers.len() as f64;
        timings.seconds_per_token(ternary_share, traffic.dense_bytes / memory_bandwidth)
    };
    let cost = TokenCost {
        resident_s,
        load_s: traffic.routed_bytes / link_bandwidth,
        prefetch_accuracy: machine.prefetch_accuracy,
    };
    Ok(Speeds {
        source: timings.source,
        ternary: timings.ternary,
        memory_bandwidth,
        link_bandwidth,
        prefetch_accuracy: machine.prefetch_accuracy,
        projection: HIT_RATES.map(|hit_rate| cost.project(hit_rate)).into(),
        paged: run_paged(converted, &cost, resources)?,
    })
}

/// `None` where there is no model to run, or no pager to run it.
fn run_paged(
    converted: Option<&ModelFile>,
    cost: &TokenCost,
    resources: Resources,
) -> Result<Option<Paged>> {
    let model = match converted {
        Some(model) if pager::IS_AVAILABLE => model,
        _ => return Ok(None),
    };
    let generated = timing::decode_paged(model, resources)?;
    let (Some(speed), Some(hit_rate)) = (generated.decode_tokens_per_s, generated.hit_rate) else {
        return Ok(None);
    };
    Ok(Some(Paged {
        measured_tokens_per_s: speed,
        projection: cost.project(hit_rate),
    }))
}
