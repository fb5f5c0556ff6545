//! What a caller asks of one answer.

use super::Sampling;
use crate::llama::Vocab;

/// How an answer is sampled, where it ends, and what is reported along the way.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most tokens in the answer. `None` goes on until the context is full.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// The answer ends just before the first of these texts.
    pub stop_strings: Vec<String>,
    /// The answer ends at any of these tokens, whose text is left out.
    pub stop_tokens: Vec<u32>,
    /// Whether to go on past a token with which the model ends its answer.
    pub ignore_end: bool,
    /// Reports each token's log-probability, with this many of the likeliest alternatives.
    pub log_probs: Option<usize>,
    /// Whether `log_probs` covers the prompt's own tokens too.
    pub score_prompt: bool,
}

impl Options {
    /// Whether `token` ends the answer.
    pub(super) fn ends_at(&self, token: u32, vocab: Vocab) -> bool {
        let model_ends = vocab.ends_generation(token) && !self.ignore_end;
        model_ends || self.stop_tokens.contains(&token)
    }
}
