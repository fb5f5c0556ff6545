//! Offloads a model that does not fit the GPUs as far as it fits, alike for every side.
//!
//! Sides that differed in this would differ in their kernels, and that would count as damage.

use super::executor::local;
use super::job::{Job, Workload};
use super::plan::Plan;
use super::resolver::ResolvedVariant;
use super::{Executor, Request};
use crate::backend::{Effective, Occupant};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Asks how many layers the GPUs have room for. A worker does it, since asking occupies them.
#[derive(Serialize, Deserialize)]
pub struct FitJob {
    /// At least one. The reference comes first, if it is among them.
    pub sides: Vec<ResolvedVariant>,
    vram: Option<u64>,
    /// Where the worker writes the number.
    answer: PathBuf,
}

/// The sides whose layers are the run's to choose.
fn open_sides(plan: &Plan, request: &Request) -> Vec<ResolvedVariant> {
    let is_local = request.executor == Executor::Local;
    let is_open = |side: &&ResolvedVariant| is_local && side.leaves_gpu_layers_open();
    plan.sides().filter(is_open).cloned().collect()
}

/// The layers that the GPUs have room for with the workload in `scratch`. `None` for all.
pub(super) fn room_for_layers(
    plan: &Plan,
    request: &Request,
    scratch: &Path,
) -> Result<Option<u32>> {
    let sides = open_sides(plan, request);
    if sides.is_empty() {
        return Ok(None);
    }
    most_layers(sides, request.vram, scratch)
}

/// Limits the plan's layers to the `room` for them, and returns a warning for the record.
pub(super) fn fit(plan: &mut Plan, request: &Request, room: Option<u32>) -> Option<String> {
    if open_sides(plan, request).is_empty() {
        return request.vram.map(|_| {
            "--vram had no effect: it needs a GPU of this machine, and a variant without -ngl"
                .into()
        });
    }
    let layers = room.into_iter().chain(saved_limit(request)).min()?;
    plan.limit_gpu_layers(layers);
    if let Some(saved) = saved_reference(request)
        && saved.gpu_layers != layers
    {
        return Some(format!(
            "the GPU has room for {layers} layers, but the reference file was made with {} there, \
             so some of the drift comes from the devices; save it again with -ngl {layers}",
            saved.gpu_layers
        ));
    }
    Some(format!(
        "the GPU has no room for all layers, so every side without ngl of its own is measured with \
         {layers} there; memory and printed settings are still those of all layers. \
         Give -ngl to choose the number yourself"
    ))
}

fn saved_reference(request: &Request) -> Option<Effective> {
    request.reference_file.as_ref()?.reference().effective
}

/// The limit that a saved reference was measured with.
fn saved_limit(request: &Request) -> Option<u32> {
    let effective = saved_reference(request)?;
    effective.gpu_layers_fitted.then_some(effective.gpu_layers)
}

/// A side that crashes llama.cpp will fail by itself later, and must not cost the others their fit.
fn most_layers(
    mut sides: Vec<ResolvedVariant>,
    vram: Option<u64>,
    scratch: &Path,
) -> Result<Option<u32>> {
    let answer = scratch.join("gpu-layers.json");
    loop {
        let job = Job::Fit(Box::new(FitJob {
            sides: sides.clone(),
            vram,
            answer: answer.clone(),
        }));
        if local::run(&job, &scratch.join("fit.json"), |_| {})?.is_none() {
            return Ok(serde_json::from_slice(&std::fs::read(&answer)?)?);
        }
        if sides.len() == 1 {
            return Ok(None);
        }
        sides.truncate(1);
    }
}

/// The worker's side. A side whose header cannot be read will fail by itself later.
pub(super) fn carry_out(job: &FitJob, workload: &Workload) -> Result<()> {
    let mut occupants = Vec::new();
    let mut outlines = HashMap::new();
    for side in &job.sides {
        let outline = outlines
            .entry(&side.weights.identity)
            .or_insert_with(|| side.weights.outline());
        if let Ok(outline) = outline {
            occupants.push(Occupant {
                file: outline.open()?,
                variant: side.variant.clone(),
            });
        }
    }
    let driver = job.sides[0].backend.driver();
    let layers = driver.most_gpu_layers(&occupants, &workload.demand(), job.vram)?;
    crate::disk::write(&job.answer, serde_json::to_vec(&layers)?)
}
