//! Everything about a run other than its variants and its texts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The floor runs on one chunk in this many.
pub const CHUNKS_PER_FLOOR_CHUNK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Native,
    Llamacpp,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum AxisName {
    Kld,
    Trajectory,
    Needle,
    Perturbation,
}

impl AxisName {
    pub const ALL: [Self; 4] = [
        Self::Kld,
        Self::Trajectory,
        Self::Needle,
        Self::Perturbation,
    ];

    /// What runs unless axes are chosen.
    pub const USUAL: [Self; 2] = [Self::Kld, Self::Trajectory];

    pub fn name(self) -> &'static str {
        ["kld", "trajectory", "needle", "perturbation"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub backend: BackendKind,
    pub axes: Vec<AxisName>,
    /// Tokens in a chunk.
    pub ctx: usize,
    /// Tokens of plain text that a chunk prefills before scoring starts.
    pub depth: usize,
    /// Chunks asked for; null for all.
    pub chunks: Option<usize>,
    pub n_predict: usize,
    pub seed: u64,
    pub exact: bool,
    pub floor: bool,
    pub threads: usize,
    /// The context at which memory is reported.
    pub at_ctx: usize,
    pub raw: bool,
    pub parse_special: bool,
    pub chat_template_kwargs: serde_json::Map<String, serde_json::Value>,
    pub needle: NeedleGrid,
    pub per_token: bool,
    pub speed: bool,
    /// Whether candidates also answer freely, past their first divergence.
    pub free_answers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NeedleGrid {
    pub lengths: Vec<usize>,
    pub depths_pct: Vec<f64>,
    pub trials: usize,
}

impl Settings {
    pub fn chunking(&self) -> crate::input::cutting::Chunking {
        crate::input::cutting::Chunking {
            ctx: self.ctx,
            depth: self.depth,
            chunks: self.chunks,
            parse_special: self.parse_special,
        }
    }

    pub fn runs(&self, axis: AxisName) -> bool {
        self.axes.contains(&axis)
    }
}

pub fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    // A second thread on one core slows llama.cpp down.
    sysinfo::System::physical_core_count().map_or(allowed, |cores| cores.clamp(1, allowed))
}
