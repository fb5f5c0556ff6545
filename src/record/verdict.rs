//! What `gate` and `pick` concluded.
//!
//! The doc comments of these types are published in the record's schema.

use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Verdict {
    Gate(GateVerdict),
    Pick(PickVerdict),
}

/// In order of gravity.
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
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Pass,
    Inconclusive,
    Fail,
}

impl Outcome {
    /// As the record spells it, such as `inconclusive`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Gate")]
pub struct GateVerdict {
    pub outcome: Outcome,
    /// Whether `--on-inconclusive` decided the outcome.
    pub settled: bool,
    pub checks: Vec<Check>,
    /// What the verdict says nothing about, though the run might suggest that it does.
    #[serde(default)]
    pub not_judged: Vec<String>,
}

/// One limit on one candidate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// The candidate's name.
    pub candidate: String,
    pub label: String,
    /// The limit's flag without `--max-` or `--min-`, and with underscores, such as `p99_kld`.
    pub id: String,
    /// The same in words, which may change.
    pub figure: String,
    /// Whether the limit is a maximum; else it is a minimum.
    pub at_most: bool,
    pub limit: f64,
    pub value: Option<f64>,
    /// The interval that decides: wider than the 95% one.
    pub interval: Option<[f64; 2]>,
    /// From the interval's worse end to the limit; negative where it lies beyond.
    pub margin: Option<f64>,
    pub outcome: Outcome,
    pub note: Option<String>,
    /// For an inconclusive limit on the corpus: about how many chunks would decide it.
    #[serde(default)]
    pub chunks_to_decide: Option<usize>,
    /// For a limit that each task is held to: the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// For such a limit that is inconclusive: about how many items would decide it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items_to_decide: Option<usize>,
    /// For a regression in KLD: the two figures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// Whether it rests on too few chunks to end a run that has more.
    #[serde(skip)]
    pub is_premature: bool,
}

/// A figure in the baseline and now, on the units that both have.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// In words, which may change.
    pub figure: String,
    pub before: f64,
    pub after: f64,
    pub allowed_pct: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Pick")]
pub struct PickVerdict {
    /// Null when nothing is known to qualify.
    pub label: Option<String>,
    pub outcome: Outcome,
    pub reason: String,
    /// Cells that might have won with more chunks.
    pub undecided: Vec<String>,
    /// What to paste to run the choice.
    pub settings: Option<String>,
    /// Cells that were ruled out by what their weights, K and V cost alone.
    #[serde(default)]
    pub predicted: Vec<Prediction>,
    /// Whether measured cells bore that out; null if none was checked. If not, nothing is predicted.
    #[serde(default)]
    pub damage_added_up: Option<bool>,
    #[serde(default)]
    pub max_kld: Option<f64>,
    #[serde(default)]
    pub max_memory_bytes: Option<u64>,
    #[serde(default)]
    pub max_vram_bytes: Option<u64>,
    /// The cells that are over a budget, from the smallest up.
    #[serde(default)]
    pub too_large: Vec<TooLarge>,
    /// With `--longest-context`, from the longest down.
    #[serde(default)]
    pub longest_contexts: Vec<LongestContext>,
    /// For a long context: the choice, and the cells that were passed over there.
    #[serde(default)]
    pub at_depth: Vec<AtDepth>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TooLarge {
    pub label: String,
    /// What it needs.
    pub bytes: u64,
    /// Whether that is its part on the GPUs.
    pub is_on_gpus: bool,
}

/// The most tokens with which a cell keeps to the budget, up to what the model was trained on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LongestContext {
    pub label: String,
    pub tokens: usize,
}

/// A cell's mean KLD deep in the context.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AtDepth {
    pub label: String,
    /// The tokens in a chunk, whose end was scored.
    pub depth: usize,
    pub chunks: usize,
    pub kld: Estimate,
}

/// It is no measurement.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prediction {
    pub label: String,
    /// The sum of the mean KLDs of those of its factors that were measured.
    pub kld: f64,
}
