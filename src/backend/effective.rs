//! What really ran. Records hold these types.

use crate::llama::ROOM_STEP;
use crate::spec::RecordedSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Of all its shards, with their headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_bytes: Option<u64>,
    pub weight_bytes: u64,
    pub bits_per_weight: f64,
    pub kv_bytes: Option<KvBytes>,
    /// Whether the host holds rearranged copies of some weights, for faster kernels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repacked: Option<bool>,
    /// Compute and output buffers at `at_ctx`, on all devices.
    pub buffer_bytes: Option<u64>,
    /// What a server takes at `at_ctx`, on the host and all GPUs; under the pager, its budget.
    pub memory_bytes: Option<u64>,
    /// The same for the host and then each GPU, with the layers where the spec puts them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<DeviceMemory>,
    /// Every device that computes.
    pub device: String,
    /// The layers that were on a GPU while it was measured. The output counts as one.
    pub gpu_layers: u32,
    /// How many layers could be on a GPU, where one is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layers: Option<u32>,
    /// Whether `gpu_layers` is the most that all sides had room for, and not what the spec asks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gpu_layers_fitted: bool,
    /// Whether the GPU has no kernel for its attention, which the CPU therefore computes.
    pub attention_fell_back: bool,
    pub cpu_features: Vec<String>,
    pub threads: usize,
    pub micro_batch: usize,
    pub build: String,
    /// Of the executable and the llama and ggml libraries that it loads.
    pub build_sha256: String,
}

impl Effective {
    /// Whether both are the same weights and settings, on the same build and kind of device.
    pub fn runs_like(&self, other: &Self) -> bool {
        self.model_sha256 == other.model_sha256
            && self.spec == other.spec
            && self.build_sha256 == other.build_sha256
            && self.device == other.device
            && self.cpu_features == other.cpu_features
    }

    /// What it takes at the run's `at_ctx`, whatever the RAM budget.
    pub fn unpaged_bytes(&self, at_ctx: usize) -> Option<u64> {
        if self.memory.is_empty() {
            return Some(self.weight_bytes + self.kv_bytes?.at(at_ctx) + self.buffer_bytes?);
        }
        let totals = self.memory.iter().map(|memory| memory.total_bytes);
        totals.reduce(u64::saturating_add)
    }

    /// What it takes on all GPUs together. `None` if it uses none, or that is not known.
    pub fn vram_bytes(&self) -> Option<u64> {
        let on_gpus = self.memory.iter().filter(|memory| !memory.is_host());
        let totals = on_gpus.map(|memory| memory.total_bytes);
        totals.reduce(u64::saturating_add)
    }
}

/// What a server holds on one device, with its context full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceMemory {
    /// `host`, or llama.cpp's name for a GPU.
    pub device: String,
    pub total_bytes: u64,
    pub weight_bytes: u64,
    /// KV cache and recurrent state.
    pub kv_bytes: u64,
    /// Compute and output buffers.
    pub buffer_bytes: u64,
    /// An allowance for the server itself and its tokenizer. A GPU driver's own share is not in it.
    pub program_bytes: u64,
}

impl DeviceMemory {
    pub(super) const HOST: &str = "host";

    pub fn is_host(&self) -> bool {
        self.device == Self::HOST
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
        let steps = tokens.div_ceil(ROOM_STEP) as u64;
        let step_bytes = self.per_token.saturating_mul(ROOM_STEP as u64);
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
