//! Which part of the calibration text is used.
//!
//! Experts specialise, so one long stretch on one subject calibrates few of them well. Short
//! passages from all over the text do much better.

use super::{CHUNK_TOKENS, Options};
use crate::input::{self, Chunk};
use crate::llama::Vocab;
use anyhow::{Context, Result, ensure};
use std::ops::Range;

const PASSAGE_TOKENS: usize = 128;
/// One token in this many is also used as an opening.
const TOKENS_PER_OPENING: usize = 31;
/// More text than this for each token asked for is never tokenized.
const BYTES_PER_TOKEN: usize = 16;
/// One chunk to calibrate on, and one to hold out.
const LEAST_TOKENS: usize = 2 * CHUNK_TOKENS;

/// The calibration text as tokens.
pub struct CalibrationText {
    /// What the encoder is fitted on. There are none for the plain encoder.
    pub chunks: Vec<Vec<u32>>,
    /// Texts of one token each, on which it is fitted too: see [`openings`].
    pub openings: Vec<Vec<u32>>,
    /// A chunk that the encoder never sees, for measuring the fit.
    pub held_out: Vec<u32>,
    /// A warning, if the text has fewer tokens than were asked for.
    pub shortage: Option<String>,
}

impl CalibrationText {
    /// Reads and tokenizes the text that `options` name, and cuts it into chunks.
    pub fn of(vocab: Vocab, options: &Options) -> Result<Self> {
        let text = options.text()?;
        input::check_breaks(&text).context("the calibration text")?;
        let tokens = vocab.document(&text, false)?;
        ensure!(
            tokens.len() >= LEAST_TOKENS,
            "the calibration text has only {} tokens; give at least {LEAST_TOKENS}",
            tokens.len()
        );

        let wanted = options.calibration_tokens;
        let used = wanted.min(tokens.len() - CHUNK_TOKENS);
        let dealt = deal_passages(&tokens, used + CHUNK_TOKENS);
        let (fitted, held_out) = dealt.split_at(used);
        let as_chunk = |tokens: &[u32]| Chunk::plain(tokens, 0, vocab.added_bos()).tokens;
        let chunks: Vec<Vec<u32>> = fitted.chunks(CHUNK_TOKENS).map(as_chunk).collect();
        Ok(Self {
            openings: openings(vocab, &chunks),
            chunks,
            held_out: as_chunk(held_out),
            shortage: (used < wanted).then(|| {
                format!("the calibration text gives only {used} of the {wanted} tokens asked for")
            }),
        })
    }

    /// How many tokens the encoder is fitted on, openings apart.
    pub fn tokens(&self) -> usize {
        self.chunks.iter().map(Vec::len).sum()
    }

    /// The first chunk to fit on, or the held-out one where there is no other.
    pub fn first_chunk(&self) -> &[u32] {
        self.chunks.first().unwrap_or(&self.held_out)
    }
}

/// As much of a text as `tokens` can need, from all over it.
pub fn excerpts(text: &str, tokens: usize) -> String {
    let wanted_bytes = BYTES_PER_TOKEN * (tokens + LEAST_TOKENS);
    let passage_bytes = BYTES_PER_TOKEN * PASSAGE_TOKENS;
    let mut excerpts = String::new();
    for range in spread(text.len(), wanted_bytes, passage_bytes) {
        let start = text.floor_char_boundary(range.start);
        let end = text.floor_char_boundary(range.end);
        excerpts.push_str(&text[start..end]);
    }
    excerpts
}

/// Takes `wanted` tokens as passages from all over the text.
///
/// The passages are dealt out like cards, so that each chunk too spans the whole text.
fn deal_passages(tokens: &[u32], wanted: usize) -> Vec<u32> {
    let passages: Vec<_> = spread(tokens.len(), wanted, PASSAGE_TOKENS).collect();
    let hands = wanted.div_ceil(CHUNK_TOKENS);
    let mut dealt = Vec::with_capacity(wanted);
    for hand in 0..hands {
        for passage in passages.iter().skip(hand).step_by(hands) {
            dealt.extend_from_slice(&tokens[passage.clone()]);
        }
    }
    dealt
}

/// Evenly spaced ranges of at most `piece` each, which together take `wanted` of `length`, or all.
fn spread(length: usize, wanted: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let wanted = wanted.min(length);
    let count = wanted.div_ceil(piece);
    (0..count).map(move |index| {
        let skipped = (length - wanted) * index / count;
        let taken_before = index * piece;
        let taken_after = wanted.min(taken_before + piece);
        skipped + taken_before..skipped + taken_after
    })
}

/// Some of the chunks' tokens again, each as the start of a text.
///
/// Most models turn a text's first token into a sink for attention, by huge activations in a few
/// experts. Where any token can come first, the chunks' own few starts leave that sink broken for
/// many texts.
fn openings(vocab: Vocab, chunks: &[Vec<u32>]) -> Vec<Vec<u32>> {
    if vocab.added_bos().is_some() {
        return Vec::new();
    }
    chunks
        .iter()
        .flatten()
        .step_by(TOKENS_PER_OPENING)
        .map(|&token| vec![token])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]
        #[test]
        fn passages_are_apart_add_up_and_reach_the_last_part(
            length in 1usize..5000,
            wanted in 1usize..5000,
            piece in 1usize..200,
        ) {
            let ranges: Vec<_> = spread(length, wanted, piece).collect();
            let taken: usize = ranges.iter().map(|range| range.len()).sum();
            prop_assert_eq!(taken, wanted.min(length));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
            let end = ranges[ranges.len() - 1].end;
            prop_assert!(end <= length && length - end <= length.div_ceil(ranges.len()));
        }
    }
}
