//! How a model's tensors divide into pinned and paged ones, and the room that a budget leaves for the paged.

use super::memory::PAGE;
use crate::failure::Unsupported;
use crate::llama::readback::Readback;
use crate::llama::{Context, Model, Shape};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::spec::Variant;
use crate::wording::size;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::rc::Rc;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// For the kernels' scratch space, code that has yet to run, and the harness's own work.
const MARGIN_BYTES: u64 = 28 << 20;

pub struct Division {
    /// Each layer's paged tensors, in the order in which they are used.
    pub layers: BTreeMap<usize, Vec<Tensor>>,
    pub by_expert: bool,
    pub pinned: Vec<Tensor>,
}

impl Division {
    /// An MoE model pages its routed experts, and a dense one its layers' matrices.
    pub fn of(file: &ModelFile) -> Self {
        let by_expert = file.tensors().any(Tensor::is_routed_experts);
        let mut division = Self {
            layers: BTreeMap::new(),
            by_expert,
            pinned: Vec::new(),
        };
        for tensor in file.tensors() {
            match tensor.layer().filter(|_| {
                if by_expert {
                    tensor.is_routed_experts()
                } else {
                    tensor.shape.len() > 1
                }
            }) {
                Some(layer) => division
                    .layers
                    .entry(layer)
                    .or_default()
                    .push(tensor.clone()),
                None => division.pinned.push(tensor.clone()),
            }
        }
        division
            .layers
            .values_mut()
            .for_each(|tensors| tensors.sort_by_key(|tensor| tensor.name.contains("ffn_down")));
        division
    }

    fn layer_bytes(&self) -> impl Iterator<Item = u64> {
        self.layers
            .values()
            .map(|tensors| tensors.iter().map(|tensor| tensor.bytes).sum())
    }

    /// The pinned weights, and the pages at the edges of paged ones.
    pub fn fixed_bytes(&self) -> u64 {
        let parts = self
            .layers
            .values()
            .flatten()
            .map(|tensor| if self.by_expert { tensor.shape[2] } else { 1 });
        self.pinned.iter().map(|tensor| tensor.bytes).sum::<u64>()
            + parts.sum::<u64>() * 2 * *PAGE as u64
    }

    /// A batch can route to all of a layer's experts; a dense layer computes while the next is read.
    fn least_room(&self) -> u64 {
        (self.layer_bytes().max().unwrap_or(0) * if self.by_expert { 1 } else { 2 })
            .min(self.layer_bytes().sum())
    }

    /// `simulated` is the model without its weights. `held` is the part of the fixed bytes that the process already holds.
    pub fn room(
        &self,
        simulated: &Rc<Model>,
        variant: &Variant,
        shape: Shape,
        held: u64,
    ) -> Result<u64> {
        let needs = Readback::of(&Context::new(simulated, variant, shape)?.log.text);
        let cache = needs
            .sections
            .iter()
            .map(|section| section.bytes as u64)
            .sum::<u64>()
            + needs.recurrent_bytes;
        let buffers = needs.buffer_bytes.unwrap_or(0)
            + (4 * shape
                .outputs
                .min(variant.micro_batch().max(shape.sequences))
                * simulated.vocab().size()) as u64;
        let (budget, program) = (
            variant.placement.ram.unwrap_or(u64::MAX),
            resident_bytes().saturating_sub(held) + MARGIN_BYTES,
        );
        let taken = program + self.fixed_bytes() + cache + buffers;
        // The program's own share differs a little from one run to the next.
        let least = (taken + self.least_room() + (24 << 20)).next_multiple_of(8 << 20);
        ensure!(
            taken + self.least_room() <= budget,
            Unsupported(format!(
                "a RAM budget of {} is too small; the minimum is {}MiB: {} of weights that stay, {} to page in, {} of KV cache, {} of buffers and {} for the program. \
             Raise it, or use a shorter context, a smaller KV type or fewer prompts",
                size(budget),
                least >> 20,
                size(self.fixed_bytes()),
                size(self.least_room()),
                size(cache),
                size(buffers),
                size(program)
            ))
        );
        Ok(budget - taken)
    }
}

/// The paged weights that do not fit beside the largest of these contexts.
pub fn streamed_bytes(
    file: &ModelFile,
    simulated: &Rc<Model>,
    variant: &Variant,
    shapes: &[Shape],
) -> Result<u64> {
    let division = Division::of(file);
    let (mut room, mut refusal) = (u64::MAX, None);
    // The largest minimum is the one to report, and the largest cache comes last.
    let mut shapes = shapes.to_vec();
    shapes.sort_by_key(|shape| shape.tokens * if shape.unified { 1 } else { shape.sequences });
    for shape in shapes {
        match division.room(simulated, variant, shape, 0) {
            Ok(left) => room = room.min(left),
            Err(error) => refusal = Some(error),
        }
    }
    refusal.map_or(
        Ok(division.layer_bytes().sum::<u64>().saturating_sub(room)),
        Err,
    )
}

pub fn resident_bytes() -> u64 {
    let (mut system, process) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[process]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    system.process(process).map_or(0, sysinfo::Process::memory)
}

/// A warning, if the machine has less memory free than the budget.
pub fn shortage(budget: u64) -> Option<String> {
    let mut system = System::new();
    system.refresh_memory();
    let free = system.available_memory().min(
        system
            .cgroup_limits()
            .map_or(u64::MAX, |limits| limits.total_memory),
    );
    (free < budget).then(|| format!("the RAM budget is {}, but this machine has only {} free; lower it, or the system may swap or end the run", size(budget), size(free)))
}
