//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Divergence along answers that the candidate drew itself, in nats.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sampled {
    /// Those that were scored.
    pub tokens: usize,
    /// KL(candidate, reference). Null where `flaws` rule an estimate out.
    pub reverse_kld: Option<Estimate>,
    /// The part of it that the candidate's listed tokens give. The whole is at least this.
    pub reverse_kld_lower_bound: Option<Estimate>,
    /// Where a server's chat template is not the reference's: on the reference's own prompts.
    pub reverse_kld_on_same_prompt: Option<Estimate>,
    /// How often both sides have the same likeliest token.
    pub same_top_pct: Option<Estimate>,
    /// Without log-probabilities: how often a token of its greedy text is the reference's likeliest.
    pub greedy_match_pct: Option<Estimate>,
    /// A server's tokens that are none of the reference's, and so were not scored.
    pub unmatched_tokens: usize,
    /// Tokens for which it gave a placeholder, and no figure.
    pub placeholder_tokens: usize,
    pub flaws: Vec<Flaw>,
    /// For each step, the mean reverse KLD over the answers that were scored there.
    pub kld_by_step: Vec<Option<f64>>,
    pub worst_tokens: Vec<WorstStep>,
    pub per_prompt: Vec<SampledPrompt>,
}

/// Something about a server that its figures must be read with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flaw {
    pub kind: FlawKind,
    /// The evidence and the remedy, in words that may change.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlawKind {
    OtherTemplate,
    OtherTokenizer,
    NoLogProbs,
    NoAlternatives,
    TruncatedSampling,
    OtherTemperature,
    TemperedFigures,
    RenormalisedFigures,
    Placeholders,
    UnmatchedTokens,
    MissingTokens,
    ShortAnswers,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SampledPrompt {
    pub id: String,
    pub prompt: String,
    pub tokens_hash: String,
    pub answer: String,
    /// In the reference's vocabulary.
    pub answer_tokens: Vec<u32>,
    pub reverse_kld: Option<Total>,
    pub reverse_kld_lower_bound: Option<Total>,
    pub reverse_kld_on_same_prompt: Option<Total>,
    pub same_top: Option<Total>,
    pub greedy_match: Option<Total>,
}

/// A sum over some of an answer's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Total {
    pub sum: f64,
    pub tokens: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorstStep {
    /// The prompt's id.
    pub prompt: String,
    pub step: usize,
    /// The estimate from this one step, which is rough.
    pub kld: f64,
    /// The end of the answer so far.
    pub context: String,
    pub drawn: String,
    /// Each side's probability of the token that was drawn.
    pub probability_pct: Option<f64>,
    pub probability_reference_pct: f64,
    pub reference_top: String,
}
