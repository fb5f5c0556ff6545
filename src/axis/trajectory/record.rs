//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use crate::axis::degeneration::Degeneration;
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Where the candidate also answered freely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub degeneration: Option<Degeneration>,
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
