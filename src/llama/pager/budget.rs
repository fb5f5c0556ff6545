//! The room that a RAM budget leaves for paged weights.

use super::division::Division;
use super::machine::resident_bytes;
use crate::failure::Unsupported;
use crate::llama::readback::Readback;
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::wording::size;
use anyhow::{Context as _, Result, ensure};
use std::rc::Rc;

const MIB: u64 = 1 << 20;
/// For the kernels' scratch space, code that has yet to run, and the harness's own work.
const MARGIN_BYTES: u64 = 28 * MIB;
/// Added to the minimum that a refusal names, since the program's own share differs a little from
/// one run to the next.
const ADVICE_SLACK_BYTES: u64 = 24 * MIB;
/// That minimum is rounded up to a multiple of this.
const ADVICE_STEP_BYTES: u64 = 8 * MIB;

/// The bytes left for paged weights beside a context of this shape. Fails if they are too few.
///
/// `simulated` is the model without its weights. `held` is the part of the division's fixed bytes
/// that the process already holds.
pub fn room(
    division: &Division,
    simulated: &Rc<Model>,
    variant: &Variant,
    shape: Shape,
    held: u64,
) -> Result<u64> {
    let context = simulate_context(simulated, variant, shape)?;
    let buffers = context.buffer_bytes();
    let buffers = buffers.context("llama.cpp did not say how large its buffers are")?;
    let needs = Needs {
        fixed_weights: division.fixed_bytes(),
        least_paged: division.least_room(),
        kv_cache: kv_cache_bytes(&context),
        buffers: buffers + logit_bytes(simulated, variant, shape),
        program: resident_bytes().saturating_sub(held) + MARGIN_BYTES,
    };
    let budget = variant.placement.ram.unwrap_or(u64::MAX);
    ensure!(needs.least_budget() <= budget, needs.refusal(budget));
    Ok(budget - needs.unpaged())
}

/// The bytes of paged weights that do not fit beside the largest of these contexts.
/// `simulated` is the model without its weights.
pub fn streamed_bytes(
    file: &ModelFile,
    simulated: &Rc<Model>,
    variant: &Variant,
    shapes: &[Shape],
) -> Result<u64> {
    let division = Division::of(file);
    // The largest minimum is the one to report, so the largest cache comes last.
    let mut shapes = shapes.to_vec();
    shapes.sort_by_key(|shape| shape.tokens * shape.streams());
    let mut smallest_room = u64::MAX;
    let mut last_refusal = None;
    for shape in shapes {
        match room(&division, simulated, variant, shape, 0) {
            Ok(room) => smallest_room = smallest_room.min(room),
            Err(refusal) => last_refusal = Some(refusal),
        }
    }
    match last_refusal {
        Some(refusal) => Err(refusal),
        None => Ok(division.paged_bytes().saturating_sub(smallest_room)),
    }
}

/// What a context would set up. It is freed again, so that it does not count as the program's.
fn simulate_context(simulated: &Rc<Model>, variant: &Variant, shape: Shape) -> Result<Readback> {
    let context = Context::new(simulated, variant, shape)?;
    Ok(Readback::of(&context.log.text))
}

fn kv_cache_bytes(context: &Readback) -> u64 {
    let sections = context.sections.iter();
    let attention_bytes: u64 = sections.map(|section| section.bytes as u64).sum();
    attention_bytes + context.recurrent_bytes
}

/// The most logits that one batch gives.
fn logit_bytes(model: &Model, variant: &Variant, shape: Shape) -> u64 {
    let batch_tokens = variant.micro_batch().max(shape.sequences);
    let rows = shape.outputs.min(batch_tokens);
    (rows * model.vocab().size() * size_of::<f32>()) as u64
}

/// The bytes that a budget must cover.
struct Needs {
    fixed_weights: u64,
    least_paged: u64,
    kv_cache: u64,
    buffers: u64,
    program: u64,
}

impl Needs {
    fn unpaged(&self) -> u64 {
        self.program + self.fixed_weights + self.kv_cache + self.buffers
    }

    fn least_budget(&self) -> u64 {
        self.unpaged() + self.least_paged
    }

    fn refusal(&self, budget: u64) -> Unsupported {
        let advised =
            (self.least_budget() + ADVICE_SLACK_BYTES).next_multiple_of(ADVICE_STEP_BYTES);
        Unsupported(format!(
            "a RAM budget of {} is too small; the minimum is {}MiB: {} of weights that stay, \
             {} to page in, {} of KV cache, {} of buffers and {} for the program. \
             Raise it, or use a shorter context, a smaller KV type or fewer prompts",
            size(budget),
            advised / MIB,
            size(self.fixed_weights),
            size(self.least_paged),
            size(self.kv_cache),
            size(self.buffers),
            size(self.program)
        ))
    }
}
