//! What a conversion to ternary experts records. Only the whole model's KLD can judge it.

use crate::stats::closeness::Closeness;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ternary {
    pub encoder_version: u32,
    pub experts_type: String,
    pub devices: String,
    pub bytes: u64,
    pub source_bytes: u64,
    pub bits_per_weight: f64,
    pub moe_layers: usize,
    pub calibration_tokens: usize,
    /// Experts that calibration seldom reached, which got the plain encoder.
    pub fallback_experts: usize,
    /// What converting each layer alone costs, cheapest first. Empty unless a share was chosen.
    pub ranking: Vec<LayerCost>,
    pub layers: Vec<LayerFit>,
    /// Of the hidden state after all layers.
    pub chain: Closeness,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LayerCost {
    pub layer: usize,
    pub kld: f64,
}

/// The outputs of one layer's experts against the source's, on text that the encoder did not see.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LayerFit {
    pub layer: usize,
    #[serde(flatten)]
    pub closeness: Closeness,
    pub fallback_experts: usize,
}
