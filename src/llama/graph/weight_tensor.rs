//! A handle on one of a loaded model's weight tensors.

use super::Node;
use crate::llama::ffi;
use anyhow::{Result, ensure};

/// It belongs to the model, and so outlives the graph that it was found in.
#[derive(PartialEq)]
pub(in crate::llama) struct WeightTensor {
    raw: *mut ffi::ggml_tensor,
}

impl Node<'_> {
    /// `None` unless this is a model's own tensor: no view, copy or result.
    pub(in crate::llama) fn as_weight_tensor(&self) -> Option<WeightTensor> {
        let tensor = self.tensor();
        if tensor.buffer.is_null() || !tensor.view_src.is_null() {
            return None;
        }
        // SAFETY: the buffer is that of a live tensor.
        let usage = unsafe { ffi::ggml_backend_buffer_get_usage(tensor.buffer) };
        (usage == ffi::GGML_BACKEND_BUFFER_USAGE_WEIGHTS).then_some(WeightTensor { raw: self.raw })
    }
}

impl WeightTensor {
    /// Replaces all of its bytes.
    ///
    /// # Safety
    /// Its model must be live, must own its weights rather than map them, and must not be
    /// computing.
    pub unsafe fn overwrite(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        let length = unsafe { ffi::ggml_nbytes(self.raw) };
        ensure!(bytes.len() == length, "the tensor has another size");
        // SAFETY: the caller's promise, and the bytes are as many as the tensor holds.
        unsafe { ffi::ggml_backend_tensor_set(self.raw, bytes.as_ptr().cast(), 0, length) };
        Ok(())
    }
}
