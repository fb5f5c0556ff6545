//! The nodes of a graph while it is paused: what each is, and what it is computed from.

use crate::llama::ffi;
use std::ffi::CStr;
use std::marker::PhantomData;

/// ggml's flag on the nodes that it computes.
const COMPUTED: i32 = ffi::GGML_TENSOR_FLAG_COMPUTE as _;
/// Stands in for [`COMPUTED`] while a node is skipped. ggml leaves the high flags alone.
const SKIPPED: i32 = 1 << 30;

/// A tensor of the running graph.
pub struct Node<'call> {
    pub(super) raw: *mut ffi::ggml_tensor,
    call: PhantomData<&'call ()>,
}

/// The sources of a product with the weights of routed experts.
pub(in crate::llama) mod expert_source {
    pub const WEIGHTS: usize = 0;
    pub const INPUTS: usize = 1;
    /// Which experts each token uses.
    pub const IDS: usize = 2;
}

impl Node<'_> {
    /// # Safety
    /// `raw` must belong to a graph that stays live and paused for the lifetime of the result.
    pub(super) unsafe fn new(raw: *mut ffi::ggml_tensor) -> Self {
        Self {
            raw,
            call: PhantomData,
        }
    }

    pub(super) fn tensor(&self) -> &ffi::ggml_tensor {
        // SAFETY: the promise of `new`.
        unsafe { &*self.raw }
    }

    /// llama.cpp's name for it, such as `l_out-3`. Weights have their names from the model's file.
    pub fn name(&self) -> &str {
        let bytes = bytemuck::cast_slice(&self.tensor().name);
        match CStr::from_bytes_until_nul(bytes) {
            Ok(name) => name.to_str().unwrap_or(""),
            Err(_) => "",
        }
    }

    /// The length of each dimension, starting with that of a row.
    pub fn shape(&self) -> [usize; 4] {
        self.tensor().ne.map(|length| length as usize)
    }

    /// One of the tensors that this one is computed from.
    pub fn source(&self, index: usize) -> Option<Self> {
        let raw = *self.tensor().src.get(index)?;
        if raw.is_null() {
            return None;
        }
        // SAFETY: a source belongs to the same graph.
        Some(unsafe { Self::new(raw) })
    }

    /// All the tensors that this one is computed from.
    pub fn sources(&self) -> impl Iterator<Item = Self> {
        (0..self.tensor().src.len()).filter_map(|index| self.source(index))
    }

    /// Tells nodes apart within one graph.
    pub fn address(&self) -> usize {
        self.raw as usize
    }

    /// The layer whose choice of experts this node holds, if it holds one.
    pub fn routed_layer(&self) -> Option<usize> {
        self.name().strip_prefix("ffn_moe_topk-")?.parse().ok()
    }

    /// Whether this is a product with the weights of routed experts.
    /// Its sources are then the weights, the inputs and the experts' ids.
    pub fn is_expert_product(&self) -> bool {
        self.tensor().op == ffi::GGML_OP_MUL_MAT_ID
    }

    /// The weights that this node multiplies by, if it is a product with routed experts.
    pub(in crate::llama) fn expert_weights(&self) -> Option<Self> {
        if !self.is_expert_product() {
            return None;
        }
        self.source(expert_source::WEIGHTS)
    }

    /// Whether this is a write of rows into a cache.
    /// Its sources are then the rows, their indices and the cache.
    pub fn is_row_write(&self) -> bool {
        self.tensor().op == ffi::GGML_OP_SET_ROWS
    }

    /// Makes llama.cpp pass over this node, or compute it again: a graph is used for many batches.
    pub(in crate::llama) fn set_skipped(&self, skipped: bool) {
        let flags = self.tensor().flags;
        let is_ever_computed = flags & (COMPUTED | SKIPPED) != 0;
        if !is_ever_computed {
            return;
        }
        let other_flags = flags & !(COMPUTED | SKIPPED);
        let state = if skipped { SKIPPED } else { COMPUTED };
        // SAFETY: the graph is live and paused.
        unsafe { (*self.raw).flags = other_flags | state };
    }
}
