//! How large a context is, and the parameters that llama.cpp makes it from.

use crate::ggml::TensorType;
use crate::llama::ffi;
use crate::spec::Variant;
use anyhow::Result;

/// llama.cpp rounds each sequence's room up to a multiple of this many tokens.
pub const ROOM_STEP: usize = 256;

/// What a context has room for, and how many threads it computes with.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Shape {
    /// Room for each sequence, or for all together when the cache is `unified`.
    pub tokens: usize,
    pub sequences: usize,
    pub unified: bool,
    /// The most rows of logits that one batch asks for.
    /// Each costs 8 bytes for every token of the vocabulary.
    pub outputs: usize,
    pub threads: usize,
}

impl Shape {
    /// The shape of a context with one sequence.
    pub fn single(tokens: usize, outputs: usize, threads: usize) -> Self {
        Self {
            tokens,
            sequences: 1,
            unified: false,
            outputs,
            threads,
        }
    }

    /// How many times the cache holds `tokens`.
    pub(in crate::llama) fn streams(self) -> usize {
        if self.unified { 1 } else { self.sequences }
    }
}

/// The parameters of a context that nothing observes.
pub fn parameters(variant: &Variant, shape: Shape) -> Result<ffi::llama_context_params> {
    // SAFETY: it returns plain data.
    let mut params = unsafe { ffi::llama_context_default_params() };

    let room = shape
        .tokens
        .max(shape.sequences)
        .next_multiple_of(ROOM_STEP);
    params.n_ctx = u32::try_from(room * shape.streams())?;
    params.n_seq_max = shape.sequences as u32;
    params.kv_unified = shape.unified;
    // As llama.cpp's programs have it; the library's default keeps expired cells.
    params.swa_full = false;

    let micro_batch = variant.micro_batch();
    params.n_batch = micro_batch.max(shape.sequences) as u32;
    params.n_ubatch = micro_batch as u32;
    // llama.cpp aborts if there are more sequences than outputs.
    let outputs = shape.outputs.max(shape.sequences) as u32;
    params.n_outputs_max = outputs.min(params.n_batch).min(params.n_ctx);
    params.n_outputs_max_per_seq = 0;
    params.n_threads = shape.threads as i32;
    params.n_threads_batch = shape.threads as i32;

    params.type_k = TensorType::for_cache(&variant.cache.k_type)?.raw();
    params.type_v = TensorType::for_cache(&variant.cache.v_type)?.raw();
    params.flash_attn_type = if variant.cache.flash_attention {
        ffi::LLAMA_FLASH_ATTN_TYPE_ENABLED
    } else {
        ffi::LLAMA_FLASH_ATTN_TYPE_DISABLED
    };
    Ok(params)
}
