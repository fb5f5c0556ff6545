//! Reading and writing the tensors of a graph while it is paused.

use crate::ggml::TensorType;
use crate::llama::ffi;
use anyhow::{Context, Result, ensure};
use std::ffi::CStr;
use std::marker::PhantomData;

/// ggml's flag on the nodes that it computes.
const COMPUTED: i32 = ffi::GGML_TENSOR_FLAG_COMPUTE as i32;
/// Stands in for [`COMPUTED`] while a node is skipped. ggml leaves the high flags alone.
const SKIPPED: i32 = 1 << 30;

/// A tensor of the running graph.
pub struct Node<'call> {
    raw: *mut ffi::ggml_tensor,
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

    fn tensor(&self) -> &ffi::ggml_tensor {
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

    fn width(&self) -> usize {
        self.shape()[0]
    }

    fn value_count(&self) -> usize {
        self.shape().iter().product()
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

    /// The values of an f32 tensor, row by row.
    pub fn floats(&self) -> Result<Vec<f32>> {
        self.read(ffi::GGML_TYPE_F32)
    }

    /// The values of an i32 tensor, row by row.
    pub fn indices(&self) -> Result<Vec<u32>> {
        self.read(ffi::GGML_TYPE_I32)
    }

    /// Replaces a computed result, so that later nodes see these values.
    pub fn set_floats(&self, values: &[f32]) -> Result<()> {
        ensure!(
            values.len() == self.value_count(),
            "{} has another size",
            self.name()
        );
        let rows = self.rows(ffi::GGML_TYPE_F32)?;
        for (row, values) in rows.zip(values.chunks(self.width().max(1))) {
            // SAFETY: `rows` checked that each row is a packed run of f32 in main memory. Nothing
            // computes during a callback, and results are writable.
            unsafe { std::ptr::copy_nonoverlapping(values.as_ptr(), row.cast(), values.len()) };
        }
        Ok(())
    }

    /// After a write of rows into an f16 cache: puts `values` there in place of what was written.
    pub fn rewrite_rows(&self, values: &[f32]) -> Result<()> {
        let index_node = self.source(1).context("the write has no indices")?;
        let indices: Vec<i64> = index_node.read(ffi::GGML_TYPE_I64)?;
        let cache_rows: Vec<*mut u8> = self.rows(ffi::GGML_TYPE_F16)?.collect();
        let width = self.width();
        ensure!(
            values.len() == indices.len() * width,
            "{} has another size",
            self.name()
        );
        for (index, values) in indices.into_iter().zip(values.chunks(width)) {
            let row = *cache_rows
                .get(index as usize)
                .context("a row lies outside the cache")?;
            let encoded = TensorType::F16.encode(values)?;
            // SAFETY: `rows` checked that each is a packed run of `width` f16 in main memory, and
            // nothing computes during a callback.
            unsafe { std::ptr::copy_nonoverlapping(encoded.as_ptr(), row, encoded.len()) };
        }
        Ok(())
    }

    /// All values, row by row. `T` must have the layout of `kind`.
    fn read<T: Copy>(&self, kind: ffi::ggml_type) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.value_count());
        for row in self.rows(kind)? {
            // SAFETY: `rows` checked that each row is a packed run of `T` in main memory.
            let row = unsafe { std::slice::from_raw_parts(row.cast::<T>(), self.width()) };
            values.extend_from_slice(row);
        }
        Ok(values)
    }

    /// Where each row starts. Fails unless the rows are packed runs of `kind` in main memory.
    fn rows(&self, kind: ffi::ggml_type) -> Result<impl Iterator<Item = *mut u8>> {
        ensure!(
            self.is_in_main_memory(),
            "{} is not in main memory; run on the CPU",
            self.name()
        );
        let value_bytes = TensorType::from_id(kind)
            .and_then(|kind| kind.bytes(1))
            .context("not a plain type")?;
        let tensor = self.tensor();
        // Views step by their own strides.
        let [value_stride, row_stride, plane_stride, cube_stride] = tensor.nb;
        ensure!(
            tensor.type_ == kind && value_stride as u64 == value_bytes,
            "{} has an unexpected layout",
            self.name()
        );
        let [_, rows, planes, cubes] = self.shape();
        Ok((0..rows * planes * cubes).map(move |index| {
            let row = index % rows;
            let plane = index / rows % planes;
            let cube = index / (rows * planes);
            let offset = row * row_stride + plane * plane_stride + cube * cube_stride;
            tensor.data.cast::<u8>().wrapping_add(offset)
        }))
    }

    fn is_in_main_memory(&self) -> bool {
        let tensor = self.tensor();
        if tensor.buffer.is_null() || tensor.data.is_null() {
            return false;
        }
        // SAFETY: the buffer of a node in a running graph is live.
        unsafe { ffi::ggml_backend_buffer_is_host(tensor.buffer) }
    }
}
