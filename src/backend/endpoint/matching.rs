//! Finds the reference's token for each that a server tells of.

use super::reply::Told;
use crate::backend::{Drawn, Listed, Sample};
use crate::llama::Vocab;
use anyhow::Result;
use std::collections::HashMap;

/// Rounded to bfloat16, true probabilities can add up to a little more than 1.
const MOST_TOTAL_PROBABILITY: f64 = 1.1;

pub struct Matcher<'a> {
    vocab: Vocab<'a>,
    by_bytes: HashMap<Vec<u8>, u32>,
}

impl<'a> Matcher<'a> {
    pub fn new(vocab: Vocab<'a>) -> Self {
        // Of two tokens with the same bytes the later stays, since SentencePiece has its seldom
        // used byte tokens first.
        let pieces = (0..vocab.size() as u32).map(|token| (vocab.piece(token), token));
        Self {
            vocab,
            by_bytes: pieces.filter(|(bytes, _)| !bytes.is_empty()).collect(),
        }
    }

    /// An id counts only where no bytes contradict it.
    pub fn token_of(&self, told: &Told) -> Option<u32> {
        let id = told.id.and_then(|id| u32::try_from(id).ok());
        let id = id.filter(|&id| self.vocab.holds(id));
        match (id, told.bytes.as_deref()) {
            (Some(id), None) => Some(id),
            // llama-server spells no control token.
            (Some(id), Some([])) if self.vocab.is_control(id) => Some(id),
            (Some(id), Some(bytes)) if self.vocab.piece(id) == bytes => Some(id),
            (_, Some(bytes)) if !has_lost_bytes(bytes) => self.by_bytes.get(bytes).copied(),
            _ => None,
        }
    }

    /// `alternatives` is the number that was asked for.
    pub fn sample(&self, tokens: &[Told], alternatives: usize) -> Result<Sample> {
        let mut sample = Sample::default();
        for told in tokens {
            if let Some(token) = self.token_of(told) {
                sample.steps.push(self.drawn(token, told, alternatives));
                continue;
            }
            sample.unmatched += 1;
            let bytes = told.bytes.as_deref().unwrap_or_default();
            let is_foreign = told.bytes.is_none() || (!bytes.is_empty() && bytes.is_ascii());
            sample.foreign += usize::from(is_foreign);
            // Without its text, all that follows would be scored after another context.
            if bytes.is_empty() || has_lost_bytes(bytes) {
                break;
            }
            let Ok(text) = std::str::from_utf8(bytes) else {
                break;
            };
            for token in self.vocab.fragment(text, true)? {
                sample.steps.push(Drawn {
                    token,
                    is_filler: true,
                    ..Drawn::default()
                });
            }
        }
        Ok(sample)
    }

    fn drawn(&self, token: u32, told: &Told, alternatives: usize) -> Drawn {
        let mut likeliest = Vec::new();
        for other in &told.alternatives {
            likeliest.extend(
                other
                    .log_prob
                    .map(|log_prob| (self.token_of(other), log_prob)),
            );
        }
        likeliest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        // vLLM gives the drawn token a place among them, however unlikely it is.
        likeliest.truncate(alternatives.saturating_sub(1));

        let mut listed: Vec<Listed> = Vec::new();
        for &(token, log_prob) in &likeliest {
            if let Some(token) =
                token.filter(|&token| listed.iter().all(|seen| seen.token != token))
            {
                listed.push(Listed { token, log_prob });
            }
        }
        let mut drawn = Drawn {
            token,
            ..Drawn::default()
        };
        // Some builds of llama-server give a draft model's tokens 0, and no alternatives.
        let is_draft =
            told.log_prob == Some(0.0) && alternatives > 0 && told.alternatives.is_empty();
        if !is_draft && is_distribution(&listed, token, told.log_prob) {
            drawn.log_prob = told.log_prob;
            drawn.top = likeliest.first().and_then(|(token, _)| *token);
            drawn.listed = listed;
        }
        drawn
    }
}

/// Some engines replace a part of a character with U+FFFD.
fn has_lost_bytes(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER))
}

fn is_distribution(listed: &[Listed], drawn: u32, of_drawn: Option<f64>) -> bool {
    let others = listed
        .iter()
        .filter(|other| of_drawn.is_none() || other.token != drawn);
    let log_probs = others.map(|other| other.log_prob).chain(of_drawn);
    log_probs.map(f64::exp).sum::<f64>() <= MOST_TOTAL_PROBABILITY
}
