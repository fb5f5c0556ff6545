//! Finds a variant's peak memory by simulating the largest contexts that it will be given.

use super::parts::Divider;
use super::shapes;
use crate::backend::{Content, Duties, Forecaster, MemoryNeed, PeakMemory};
use crate::llama::memory::{Holding, Simulation};
use crate::llama::{Load, Model, Shape, pager};
use crate::model::ModelFile;
use crate::spec::{Placement, Variant};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::rc::Rc;

/// The code of a worker, and the kernels' scratch space.
const PROGRAM_BYTES: u64 = 48 << 20;
/// For each token, in the header, in llama.cpp's tokenizer and in the sketches' scratch space.
const VOCABULARY_ENTRY_BYTES: u64 = 400;

#[derive(Default)]
pub struct NativeForecaster {
    /// The cells of a grid mostly differ in their caches alone.
    last: Option<Simulated>,
}

struct Simulated {
    path: PathBuf,
    placement: Placement,
    model: Rc<Model>,
}

impl NativeForecaster {
    fn simulated(&mut self, file: &ModelFile, variant: &Variant) -> Result<Rc<Model>> {
        self.last
            .take_if(|last| last.path != file.path() || last.placement != variant.placement);
        if let Some(last) = &self.last {
            return Ok(last.model.clone());
        }
        let model = Model::load(file.path(), variant, Load::Simulated)?;
        self.last = Some(Simulated {
            path: file.path().into(),
            placement: variant.placement.clone(),
            model: model.clone(),
        });
        Ok(model)
    }
}

impl Forecaster for NativeForecaster {
    fn peak_memory(
        &mut self,
        file: &ModelFile,
        variant: &Variant,
        duties: &Duties,
    ) -> Result<PeakMemory> {
        let model = self.simulated(file, variant)?;
        let shapes = largest_shapes(file, duties);
        if let Some(budget) = variant.placement.ram {
            return Ok(PeakMemory {
                host: MemoryNeed {
                    weight_bytes: budget,
                    working_bytes: 0,
                },
                gpu_bytes: 0,
                exceeds_own_budget: pager::streamed_bytes(file, &model, variant, &shapes).is_err(),
            });
        }
        let vocabulary = model.vocab().size() as u64;
        let row_bytes = vocabulary * size_of::<f32>() as u64;
        let program = PROGRAM_BYTES + vocabulary * VOCABULARY_ENTRY_BYTES;
        let mut peak = PeakMemory::default();
        for shape in shapes {
            let simulation = Simulation::of(file, &model, variant, shape)?;
            let footprint = simulation.footprint.context("its size is not known")?;
            let host = footprint.host;
            let logits = further_rows(variant, shape, duties) * row_bytes;
            // The mapped originals stay resident beside repacked copies, which cannot be dropped.
            let copies = simulation.repacked_bytes;
            let working_bytes = host.caches + host.buffers + logits + program + copies;
            let gpu_bytes = footprint.gpus.values().map(Holding::total).sum();
            peak.host.weight_bytes = peak.host.weight_bytes.max(host.weights);
            peak.host.working_bytes = peak.host.working_bytes.max(working_bytes);
            peak.gpu_bytes = peak.gpu_bytes.max(gpu_bytes);
        }
        Ok(peak)
    }
}

/// Only one context is alive at a time, so the peak is in one of these.
pub(super) fn largest_shapes(file: &ModelFile, duties: &Duties) -> Vec<Shape> {
    let divider = Divider::new(file, duties.threads);
    let mut largest = shapes::largest(&duties.demand, divider);
    let mut batched = Vec::new();
    let mut in_one_piece = Vec::new();
    for content in &duties.demand.contents {
        let Content::Group(group) = content else {
            continue;
        };
        batched.extend(divider.group(group).iter().map(|part| part.shape));
        if duties.follows_in_one_piece {
            let room = shapes::longest_room(group);
            in_one_piece.push(shapes::one_sequence(room, group.n_predict, duties.threads));
        }
    }
    // Each sequence has its own window and recurrent state, however few cells it takes.
    let widest = batched.into_iter().max_by_key(|shape| shape.sequences);
    largest.extend(widest.filter(|widest| !largest.contains(widest)));
    largest.extend(in_one_piece.into_iter().max_by_key(|shape| shape.tokens));
    largest
}

/// The rows of logits that a simulation does not show: llama.cpp starts with one for each sequence,
/// and adds the rest when a batch asks for them.
fn further_rows(variant: &Variant, shape: Shape, duties: &Duties) -> u64 {
    let rows = shape.outputs.min(variant.micro_batch());
    let added = rows.saturating_sub(shape.sequences);
    let copied = if duties.records_exactly { rows } else { 0 };
    (added + copied) as u64
}
