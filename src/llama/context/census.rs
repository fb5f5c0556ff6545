//! Where a context's tensors lie, and where its attention runs.
//!
//! A simulated model logs every buffer of weights as empty, and llama.cpp does not say which
//! device computes a node. Its graph shows both, without any weight being read.

use super::Context;
use crate::llama::readback::BufferSizes;
use crate::llama::{copy_c_string, ffi, log};
use anyhow::{Result, ensure};
use std::collections::HashSet;

unsafe extern "C" {
    /// From `llama-ext.h`, which has C++ linkage, so the bindings lack it.
    #[cfg_attr(
        not(target_env = "msvc"),
        link_name = "_Z19llama_graph_reserveP13llama_contextjjj"
    )]
    #[cfg_attr(
        target_env = "msvc",
        link_name = "?llama_graph_reserve@@YAPEAUggml_cgraph@@PEAUllama_context@@III@Z"
    )]
    fn llama_graph_reserve(
        context: *mut ffi::llama_context,
        tokens: u32,
        sequences: u32,
        outputs: u32,
    ) -> *mut ffi::ggml_cgraph;
}

/// The scheduler's copy of a tensor for another device is named `DEVICE#name#number`.
const COPY_FOR_CPU: &str = "CPU#";

/// What the graph of one decoding step uses.
#[derive(Default)]
pub struct Census {
    pub weights: BufferSizes,
    /// KV caches and recurrent state.
    pub caches: BufferSizes,
    /// Whether a GPU lacks a flash attention kernel, so that its cache is sent to the CPU.
    pub attention_fell_back: bool,
}

impl Context {
    /// Takes the census. It ends the context, whose buffers it has laid out anew.
    pub fn into_census(self) -> Result<Census> {
        let context = self.raw.as_ptr();
        let count = self.shape.sequences as u32;
        // SAFETY: the context is live, and has room for a token and its logits in each sequence.
        let reserve = || unsafe { llama_graph_reserve(context, count, count, count) };
        let (graph, log) = log::capture(reserve);
        ensure!(
            !graph.is_null(),
            "llama.cpp cannot build its graph: {}",
            log.cause()
        );
        let mut census = Census::default();
        let mut counted = HashSet::new();
        // SAFETY: the graph and all that it leads to live until the context's next graph.
        for index in 0..unsafe { ffi::ggml_graph_n_nodes(graph) } {
            // SAFETY: as above, and the index is below the count.
            let node = unsafe { &*ffi::ggml_graph_node(graph, index) };
            census.attention_fell_back |= is_attention_on_a_copy(node);
            for tensor in sources(node).map(viewed) {
                if counted.insert(std::ptr::from_ref(tensor)) {
                    census.count(tensor);
                }
            }
        }
        Ok(census)
    }
}

impl Census {
    /// Only what outlives a graph has a buffer before the graph is computed.
    fn count(&mut self, tensor: &ffi::ggml_tensor) {
        let buffer = tensor.buffer;
        if buffer.is_null() {
            return;
        }
        // SAFETY: a tensor's buffer lives as long as the tensor, and its name is static.
        let name = unsafe { copy_c_string(ffi::ggml_backend_buffer_name(buffer)) };
        // SAFETY: as above.
        let usage = unsafe { ffi::ggml_backend_buffer_get_usage(buffer) };
        // SAFETY: it reads only the tensor's shape and type.
        let bytes = unsafe { ffi::ggml_nbytes(tensor) };
        let sizes = if usage == ffi::GGML_BACKEND_BUFFER_USAGE_WEIGHTS {
            &mut self.weights
        } else {
            &mut self.caches
        };
        *sizes.entry(name).or_default() += bytes as u64;
    }
}

fn sources(node: &ffi::ggml_tensor) -> impl Iterator<Item = &ffi::ggml_tensor> {
    // SAFETY: a source is null, or lives as long as its node.
    node.src.iter().filter_map(|raw| unsafe { raw.as_ref() })
}

/// The tensor that owns a view's bytes. Any other tensor owns its own.
fn viewed(tensor: &ffi::ggml_tensor) -> &ffi::ggml_tensor {
    // SAFETY: it is null, or lives as long as its view.
    unsafe { tensor.view_src.as_ref() }.unwrap_or(tensor)
}

fn is_attention_on_a_copy(node: &ffi::ggml_tensor) -> bool {
    if node.op != ffi::GGML_OP_FLASH_ATTN_EXT {
        return false;
    }
    // The query comes first.
    sources(node).nth(1).is_some_and(|keys| {
        let name: &[u8] = bytemuck::cast_slice(&keys.name);
        name.starts_with(COPY_FOR_CPU.as_bytes())
    })
}
