//! What a run of `quantize` puts in the record. Fields may be added, with a default, but never
//! renamed.

use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The files that `refract quantize` wrote, and what it measured to choose their types.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quantization {
    pub files: Vec<QuantizedFile>,
    /// Null where the types were given.
    pub sensitivity: Option<Sensitivity>,
}

/// One output, which may be several shards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuantizedFile {
    /// Also the name of its candidate, if it was scored.
    pub name: String,
    pub paths: Vec<String>,
    /// Null for a preset, which needs none.
    pub recipe_path: Option<String>,
    /// Of all its files together.
    pub bytes: u64,
    /// The most that were allowed, if a size was asked for. The preset of `--like` may pass it by
    /// the record in its own header.
    pub budget_bytes: Option<u64>,
    /// The limit on mean KLD, if one was asked for.
    pub max_kld: Option<f64>,
    pub bits_per_weight: f64,
    pub made_by: MadeBy,
    /// Whether it was rounded with error feedback, and so otherwise than llama-quantize would.
    pub error_feedback: bool,
    /// The stock preset that it is, or is nearest to.
    pub preset: String,
    /// From the most bytes to the fewest.
    pub types: Vec<TypeShare>,
    pub check: Option<HeldOutCheck>,
}

impl QuantizedFile {
    /// Whether it has the very tensors that llama-quantize writes for its preset.
    pub fn is_stock(&self) -> bool {
        self.made_by.keeps_to_a_preset() && !self.error_feedback
    }
}

/// Where a file's types came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MadeBy {
    /// The search.
    Measured,
    /// A stock preset that measured better than the search's best.
    StockWon,
    Preset,
    Recipe,
}

impl MadeBy {
    pub fn keeps_to_a_preset(self) -> bool {
        matches!(self, Self::Preset | Self::StockWon)
    }
}

/// The tensors of a file that have one type.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TypeShare {
    #[serde(rename = "type")]
    pub kind: String,
    pub tensors: usize,
    pub bytes: u64,
}

/// Mean KLD on the text that decided between the search's best file and stock. No probe used it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeldOutCheck {
    pub chunks: usize,
    /// The search's files in turn: its first, and then one after each correction.
    pub tries: Vec<Estimate>,
    /// Of the search's best file.
    pub searched: Estimate,
    /// Null if no stock preset is as small.
    pub stock_preset: Option<String>,
    pub stock: Option<Estimate>,
}

/// What rounding each tensor alone costs, with every token kept to its experts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sensitivity {
    pub unit: ProbeUnit,
    pub probes: usize,
    /// How many tokens each probe scored.
    pub tokens: usize,
    pub tensors: Vec<TensorCost>,
}

/// What got a probe of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProbeUnit {
    Tensor,
    /// A single tensor's cost is then fitted to those of its layer and its role.
    LayerAndRole,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TensorCost {
    pub name: String,
    /// Its name without the layer, such as `attn_v`.
    pub role: String,
    pub layer: Option<usize>,
    /// The type that it was rounded to.
    pub probe_type: String,
    /// Null for a tensor that llama.cpp does not run. A fitted cost has no interval.
    pub kld: Option<Estimate>,
    /// What it takes to undo nearly all of that: q8_0, or the source's type if that is smaller.
    pub bytes_to_undo: u64,
}
