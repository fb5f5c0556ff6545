//! Finds the reference's token for each that a server tells of.

use super::reply::{Reply, Told};
use crate::backend::{Drawn, Listed, Sample};
use crate::llama::Vocab;
use anyhow::Result;
use std::collections::HashMap;

/// Rounded to bfloat16, true probabilities can add up to a little more than 1.
const MOST_TOTAL_PROBABILITY: f64 = 1.1;

/// In fewer, the few words that a server takes out, such as a channel's name, could be most.
const LEAST_WORDS: usize = 8;

/// Neighbouring tokens of a server that are none of ours, and the text that they make.
struct Gap<'a> {
    tokens: usize,
    text: &'a str,
}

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
    pub fn sample(&self, reply: &Reply, alternatives: usize) -> Result<Sample> {
        let mut sample = Sample {
            lacks_tokens: reply.lacks_tokens(),
            ..Sample::default()
        };
        let mut rest = &reply.tokens[..];
        while let Some(told) = rest.first() {
            if let Some(token) = self.token_of(told) {
                sample.steps.push(self.drawn(token, told, alternatives));
                rest = &rest[1..];
                continue;
            }
            let is_foreign = told
                .bytes
                .as_ref()
                .is_none_or(|bytes| !bytes.is_empty() && bytes.is_ascii());
            sample.foreign += usize::from(is_foreign);
            // Without its text, all that follows would be scored after another context.
            let Some(gap) = self.gap_at(rest, &sample, &reply.text) else {
                sample.unmatched += rest.len();
                break;
            };
            sample.unmatched += gap.tokens;
            rest = &rest[gap.tokens..];
            for token in self.vocab.fragment(gap.text, true)? {
                sample.steps.push(Drawn {
                    token,
                    is_filler: true,
                    ..Drawn::default()
                });
            }
        }
        if self.spells_other_words(&sample, reply) {
            sample.foreign = reply.tokens.len();
        }
        Ok(sample)
    }

    /// What the unmatched token at the start of `rest` stands for. Where it has lost its bytes, the
    /// answer's whole text has them.
    fn gap_at<'t>(&self, rest: &'t [Told], so_far: &Sample, whole: &'t str) -> Option<Gap<'t>> {
        let bytes = rest[0].bytes.as_deref().filter(|bytes| !bytes.is_empty())?;
        if !has_lost_bytes(bytes) {
            return Some(Gap {
                tokens: 1,
                text: std::str::from_utf8(bytes).ok()?,
            });
        }
        let is_lost = |told: &&Told| told.bytes.as_deref().is_some_and(has_lost_bytes);
        let tokens = rest.iter().take_while(is_lost).count();
        let written = Vec::from_iter(so_far.steps.iter().map(|drawn| drawn.token));
        let mut text = whole.strip_prefix(&self.vocab.text(&written))?;
        if let Some(next) = rest.get(tokens) {
            let next = std::str::from_utf8(next.bytes.as_deref()?).ok()?;
            let (start, split) = text
                .char_indices()
                .find(|(_, character)| !character.is_ascii())?;
            let after_split = start + split.len_utf8();
            text = &text[..after_split + text[after_split..].find(next)?];
        }
        (!has_lost_bytes(text.as_bytes())).then_some(Gap { tokens, text })
    }

    /// Ids that come without bytes may be another vocabulary's, and the text then lacks their words.
    fn spells_other_words(&self, sample: &Sample, reply: &Reply) -> bool {
        let pieces = sample
            .steps
            .iter()
            .map(|drawn| self.vocab.text(&[drawn.token]));
        let is_word = |piece: &String| {
            piece.trim().len() > 1 && piece.trim().chars().all(char::is_alphabetic)
        };
        let words = Vec::from_iter(pieces.filter(is_word));
        let missing = words
            .iter()
            .filter(|word| !reply.text.contains(word.trim()))
            .count();
        reply.calls.is_empty() && words.len() >= LEAST_WORDS && 2 * missing > words.len()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llama::tokenizer;
    use crate::model::ModelFile;
    use crate::model::tiny::Tiny;

    #[test]
    fn lost_bytes_come_from_the_text_or_cost_all_that_follows() {
        let folder = tempfile::tempdir().unwrap();
        let path = Tiny::default().write(folder.path(), "tiny").unwrap();
        let model = tokenizer::load(&ModelFile::open(&path).unwrap()).unwrap();
        let told = |text: &str| Told {
            bytes: Some(text.into()),
            log_prob: Some(-1.0),
            ..Told::default()
        };
        let sample_of = |text: &str| {
            let tokens = ["ab", "\u{fffd}", "\u{fffd}", " c", "de"].map(told).into();
            let reply = Reply {
                text: text.into(),
                tokens,
                ..Reply::default()
            };
            Matcher::new(model.vocab()).sample(&reply, 0).unwrap()
        };
        let mended = sample_of("abé cde");
        assert_eq!(mended.unmatched, 2);
        let tokens = Vec::from_iter(mended.steps.iter().map(|drawn| drawn.token));
        assert_eq!(model.vocab().text(&tokens), "abé cde");

        let cut = sample_of("ab\u{fffd}\u{fffd} cde");
        assert_eq!([cut.steps.len(), cut.unmatched], [1, 4]);
    }
}
