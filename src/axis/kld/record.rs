//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use crate::backend::{ChunkSummary, Printed};
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Divergence on the corpus, in nats. Delta p is the change in the true next token's probability.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Kld {
    pub chunks: usize,
    pub chunks_planned: usize,
    pub tokens: usize,
    pub stopped_early: bool,
    /// The first and last position in the context that was scored.
    pub depth: [usize; 2],
    pub mean: Estimate,
    /// Mean KLD over the floor's, on the chunks that both ran.
    pub floor_multiple: Option<Estimate>,
    pub score: Estimate,
    pub median: Estimate,
    /// Null for older builds of llama-perplexity, which do not print it.
    pub p90: Option<Estimate>,
    pub p99: Estimate,
    pub p999: Estimate,
    pub max: Estimate,
    pub ppl: Estimate,
    pub ppl_reference: Estimate,
    pub ppl_ratio: Estimate,
    /// How often both sides have the same likeliest token.
    pub same_top_pct: Estimate,
    pub mean_dp_pct: Estimate,
    pub rms_dp_pct: Estimate,
    pub percentiles: Vec<Percentile>,
    pub dp_percentiles_pct: Vec<Percentile>,
    /// Null in older records of llama.cpp's programs.
    pub breakdown: Option<Breakdown>,
    /// In those: the step in which llama-perplexity printed the running means behind `per_chunk`.
    pub resolution: Option<f64>,
    /// Where llama-perplexity ran the candidate: the figures of its summary, under its own labels.
    /// Where `resolution` is null, they are worked out from its base files by its formulas.
    pub printed: Option<BTreeMap<String, Printed>>,
    pub per_chunk: Vec<ChunkSummary>,
    /// Only with `--per-token`.
    pub per_token: Option<Vec<TokenValues>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Percentile {
    pub pct: f64,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Breakdown {
    /// By the probability of the reference's likeliest token.
    pub by_confidence: Vec<Bin>,
    /// By position in the context.
    pub by_depth: Vec<Bin>,
    pub by_file: Vec<Slice>,
    pub by_category: Vec<Slice>,
    /// By text, reasoning, answer and tool call.
    pub by_part: Vec<Slice>,
    pub worst_tokens: Vec<WorstToken>,
}

/// Tokens with `from <= x < to`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bin {
    pub from: f64,
    pub to: f64,
    pub tokens: usize,
    pub mean: Estimate,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Slice {
    pub name: String,
    pub tokens: usize,
    pub mean: Estimate,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorstToken {
    pub chunk: usize,
    pub position: usize,
    pub kld: f64,
    pub context: String,
    /// The token that really came next.
    pub actual: String,
    pub reference_top: String,
    pub candidate_top: String,
    /// The chance that the reference gave its own likeliest token.
    #[serde(default)]
    pub probability_reference_pct: Option<f64>,
    /// The chance that the candidate gave that token.
    #[serde(default)]
    pub probability_pct: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenValues {
    pub chunk: usize,
    pub position: usize,
    pub token: u32,
    pub text: String,
    pub kld: f64,
    pub log_prob: f64,
    pub log_prob_reference: f64,
    pub confidence: f64,
    pub same_top: bool,
}
