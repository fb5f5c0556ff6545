//! What really ran. Records hold these types.

use crate::spec::RecordedSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// llama.cpp allocates a cache's cells in steps of this many.
pub(super) const CELL_STEP: usize = 256;

/// What really ran, read back from llama.cpp. What it does not say is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Effective {
    /// The spec that ran: the label with the shared flags applied.
    pub spec: RecordedSpec,
    pub ctk: Option<String>,
    pub ctv: Option<String>,
    pub flash_attention: Option<bool>,
    pub k_rotated: Option<bool>,
    pub v_rotated: Option<bool>,
    pub model_path: String,
    pub model_sha256: String,
    pub weight_bytes: u64,
    pub bits_per_weight: f64,
    pub kv_bytes: Option<KvBytes>,
    /// Compute and output buffers at `at_ctx`.
    pub buffer_bytes: Option<u64>,
    /// Weights, KV cache and buffers at `at_ctx`; under the pager, its budget.
    pub memory_bytes: Option<u64>,
    pub device: String,
    pub gpu_layers: u32,
    /// Whether this KV type moved attention from the GPU to the CPU.
    pub attention_fell_back: bool,
    pub cpu_features: Vec<String>,
    pub threads: usize,
    pub micro_batch: usize,
    pub build: String,
    /// Of the executable and the llama and ggml libraries that it loads.
    pub build_sha256: String,
}

impl Effective {
    /// Weights, KV cache and buffers at `at_ctx`, whatever the RAM budget.
    pub fn unpaged_bytes(&self, at_ctx: usize) -> Option<u64> {
        Some(self.weight_bytes + self.kv_bytes?.at(at_ctx) + self.buffer_bytes?)
    }
}

/// The size of a KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KvBytes {
    /// Sliding windows, recurrent state, and a compressed cache's spare cells at `at_ctx`.
    pub fixed: u64,
    pub per_token: u64,
}

impl KvBytes {
    /// In a context of that many tokens.
    pub fn at(&self, tokens: usize) -> u64 {
        let steps = tokens.div_ceil(CELL_STEP) as u64;
        let step_bytes = self.per_token.saturating_mul(CELL_STEP as u64);
        self.fixed.saturating_add(step_bytes.saturating_mul(steps))
    }
}

/// What it took to keep to a RAM budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Counts")]
pub struct PagerCounts {
    /// Units that a batch needed and found resident.
    pub hits: u64,
    pub misses: u64,
    pub loads: u64,
    pub evictions: u64,
    pub bytes_read: u64,
}

impl std::ops::AddAssign for PagerCounts {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.loads += other.loads;
        self.evictions += other.evictions;
        self.bytes_read += other.bytes_read;
    }
}
