//! What each axis records.

use crate::axis::perturb::Change;
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
#[schemars(rename = "{T}Axis")]
pub enum Axis<T> {
    Ok(T),
    Skipped,
    /// It ran, but its score would mean nothing. Its `reason` says why.
    Uninformative(T),
    Failed {
        reason: String,
    },
}

impl<T> Axis<T> {
    pub fn ok(&self) -> Option<&T> {
        if let Self::Ok(result) = self {
            Some(result)
        } else {
            None
        }
    }

    /// Its values, even if they give no score.
    pub fn ran(&self) -> Option<&T> {
        if let Self::Ok(result) | Self::Uninformative(result) = self {
            Some(result)
        } else {
            None
        }
    }
}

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
    /// Null where the backend gives no single tokens.
    pub breakdown: Option<Breakdown>,
    /// The step in which llama-perplexity printed the running means behind `per_chunk`.
    pub resolution: Option<f64>,
    /// Every figure that llama-perplexity printed, under its own label.
    pub printed: Option<BTreeMap<String, Printed>>,
    pub per_chunk: Vec<ChunkValues>,
    /// Only with `--per-token`.
    pub per_token: Option<Vec<TokenValues>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Printed {
    pub value: f64,
    /// llama-perplexity's ±, which takes tokens to be independent.
    pub standard_error: Option<f64>,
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
}

/// Means over one chunk's scored tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChunkValues {
    pub chunk: usize,
    pub tokens_hash: String,
    pub tokens: usize,
    pub kld: f64,
    pub nll: f64,
    pub nll_reference: f64,
    /// The same from llama-perplexity's base file, whose clipping lowers it. Protocol 1 has only that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nll_reference_clipped: Option<f64>,
    pub same_top_pct: f64,
    /// Of delta p as a share, not a percentage.
    pub mean_square_dp: f64,
    pub max_kld: Option<f64>,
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

/// Drift in greedy answers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Trajectory {
    pub score: Estimate,
    /// KLD along the reference's answers, one token decoded at a time.
    pub mean_kld: Option<Estimate>,
    pub floor_multiple: Option<Estimate>,
    pub full_match_pct: Estimate,
    pub compared_on: ComparedOn,
    /// For each step, the share of prompts that have not diverged up to and including it.
    pub agreeing_pct_by_step: Vec<f64>,
    /// For each step, the mean over the prompts whose answers got that far.
    pub kld_by_step: Option<Vec<f64>>,
    pub per_prompt: Vec<PromptValues>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ComparedOn {
    Tokens,
    RetokenizedText,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PromptValues {
    pub id: String,
    pub category: Option<String>,
    pub prompt: String,
    pub tokens_hash: String,
    /// The end of the answer counts as a step.
    pub reference_steps: usize,
    pub agreeing_steps: usize,
    pub mean_kld: Option<f64>,
    pub agreed_text: String,
    /// Null if the answers match in full.
    pub divergence: Option<Divergence>,
    /// Where the candidate also answered freely.
    pub free_answer: Option<FreeAnswer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Divergence {
    pub step: usize,
    pub reference_token: String,
    pub candidate_token: String,
    /// The reference's answer after that token.
    pub reference_rest: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreeAnswer {
    pub text: String,
    pub steps: usize,
    /// Steps shared with the reference's answer.
    pub agreeing_steps: usize,
}

/// Retrieval of one fact from a long context.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Needle {
    pub score: Option<Estimate>,
    pub reason: Option<String>,
    pub accuracy_pct: Estimate,
    pub reference_accuracy_pct: Estimate,
    /// Of the right answer, in nats.
    pub log_prob: Option<Estimate>,
    pub reference_log_prob: Option<Estimate>,
    /// The candidate's less the reference's, trial by trial.
    pub log_prob_change: Option<Estimate>,
    pub cells: Vec<NeedleCell>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeedleCell {
    pub length: usize,
    pub depth_pct: f64,
    pub trials: Vec<NeedleTrial>,
}

impl NeedleCell {
    /// The candidate's hits, the reference's, and the trials that neither side ended in an error.
    pub fn tally(&self) -> (usize, usize, usize) {
        let sound = || {
            self.trials.iter().filter(|trial| {
                trial.outcome != Retrieval::Error && trial.reference_outcome != Retrieval::Error
            })
        };
        let hits = |outcome: fn(&NeedleTrial) -> Retrieval| {
            sound()
                .filter(|trial| outcome(trial) == Retrieval::Hit)
                .count()
        };
        (
            hits(|trial| trial.outcome),
            hits(|trial| trial.reference_outcome),
            sound().count(),
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeedleTrial {
    pub code: String,
    /// What the candidate wrote, or its error.
    pub answer: String,
    pub outcome: Retrieval,
    pub reference_outcome: Retrieval,
    pub log_prob: Option<f64>,
    pub reference_log_prob: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Retrieval {
    Hit,
    Miss,
    CutOff,
    Error,
    ReferenceAlsoMissed,
}

/// How much more the candidate's answers move than the reference's when a prompt is slightly changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Perturbation {
    pub score: Option<Estimate>,
    pub reason: Option<String>,
    /// Changes that did not apply to their prompt.
    pub skipped: usize,
    pub pairs: Vec<PerturbedPair>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PerturbedPair {
    /// The prompt's place in its file, from 0.
    pub prompt: usize,
    pub id: String,
    pub change: Change,
    pub perturbed: String,
    pub reference_drift: f64,
    pub drift: f64,
}

impl PerturbedPair {
    pub fn score(&self) -> f64 {
        100.0 * (-5.0 * (self.drift - self.reference_drift).max(0.0)).exp()
    }
}
