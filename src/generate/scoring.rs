//! The log-probability of a token, and of the likeliest tokens in its place.

use crate::llama::Vocab;
use crate::stats::{arg_max, likeliest, log_sum_exp};
use anyhow::Result;

/// A token of a prompt or an answer, and how likely the model found it.
#[derive(Clone, Debug)]
pub struct ScoredToken {
    /// What the token spells, which may be part of a character.
    pub bytes: Vec<u8>,
    /// `None` for a prompt's first token, which nothing predicts.
    pub log_prob: Option<f64>,
    pub likeliest: Vec<Alternative>,
}

/// One of the likeliest tokens at a position.
#[derive(Clone, Debug)]
pub struct Alternative {
    pub bytes: Vec<u8>,
    pub log_prob: f64,
}

impl ScoredToken {
    pub(super) fn first_of_prompt(vocab: Vocab, token: u32) -> Self {
        Self {
            bytes: vocab.piece(token),
            log_prob: None,
            likeliest: Vec::new(),
        }
    }

    /// Scores `token` by the model's own distribution, before temperature and penalties.
    pub(super) fn from_logits(
        vocab: Vocab,
        logits: &[f32],
        token: u32,
        alternatives: usize,
    ) -> Result<Self> {
        // Refuses logits that are not finite.
        arg_max(logits)?;
        let log_total = log_sum_exp(logits);
        let log_prob = |token: u32| (f64::from(logits[token as usize]) - log_total).min(0.0);
        let likeliest = likeliest(logits, alternatives.max(1))
            .into_iter()
            .take(alternatives)
            .map(|other| Alternative {
                bytes: vocab.piece(other),
                log_prob: log_prob(other),
            })
            .collect();
        Ok(Self {
            bytes: vocab.piece(token),
            log_prob: Some(log_prob(token)),
            likeliest,
        })
    }
}
