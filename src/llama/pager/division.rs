//! How a model's tensors divide into pinned ones, which stay in memory, and paged ones.

use super::dense::STREAMED_AT_ONCE;
use super::memory::PAGE;
use crate::model::ModelFile;
use crate::model::gguf::{Tensor, is_down_projection};
use std::collections::BTreeMap;

pub struct Division {
    /// Each layer's paged tensors, in the order in which they are used.
    pub layers: BTreeMap<usize, Vec<Tensor>>,
    /// Whether a unit is one expert, and not a whole layer.
    pub by_expert: bool,
    pub pinned: Vec<Tensor>,
}

impl Division {
    /// An MoE model pages its routed experts, and a dense one its layers' matrices.
    pub fn of(file: &ModelFile) -> Self {
        let by_expert = file.tensors().any(Tensor::is_routed_experts);
        let mut layers: BTreeMap<usize, Vec<Tensor>> = BTreeMap::new();
        let mut pinned = Vec::new();
        for tensor in file.tensors() {
            let is_paged = if by_expert {
                tensor.is_routed_experts()
            } else {
                tensor.shape.len() > 1
            };
            match tensor.layer() {
                Some(layer) if is_paged => layers.entry(layer).or_default().push(tensor.clone()),
                _ => pinned.push(tensor.clone()),
            }
        }
        for tensors in layers.values_mut() {
            // The down projection is used last.
            tensors.sort_by_key(|tensor| is_down_projection(&tensor.name));
        }
        Self {
            layers,
            by_expert,
            pinned,
        }
    }

    /// How many units share a paged tensor.
    pub fn units_in(&self, tensor: &Tensor) -> u64 {
        if self.by_expert { tensor.shape[2] } else { 1 }
    }

    pub fn paged_bytes(&self) -> u64 {
        self.layer_bytes().sum()
    }

    /// What is never evicted: the pinned weights, and a page at each end of every paged piece.
    pub fn fixed_bytes(&self) -> u64 {
        let paged_tensors = self.layers.values().flatten();
        let pieces: u64 = paged_tensors.map(|tensor| self.units_in(tensor)).sum();
        let edge_bytes = pieces * 2 * *PAGE as u64;
        total_bytes(&self.pinned) + edge_bytes
    }

    /// The least room for paged weights in which the model runs.
    pub fn least_room(&self) -> u64 {
        // A batch can route to all of a layer's experts.
        let layers_at_once = if self.by_expert { 1 } else { STREAMED_AT_ONCE };
        let largest_layer = self.layer_bytes().max().unwrap_or(0);
        (layers_at_once as u64 * largest_layer).min(self.paged_bytes())
    }

    fn layer_bytes(&self) -> impl Iterator<Item = u64> {
        self.layers.values().map(|tensors| total_bytes(tensors))
    }
}

fn total_bytes(tensors: &[Tensor]) -> u64 {
    tensors.iter().map(|tensor| tensor.bytes).sum()
}
