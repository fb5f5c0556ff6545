//! Which part of the calibration text is used.
//!
//! Experts specialise, so one long stretch on one subject calibrates few of them well. Short passages from
//! all over the text do much better.

use super::{CHUNK_TOKENS, Options};
use crate::input::{self, Chunk};
use crate::llama::Vocab;
use anyhow::{Context, Result, ensure};
use std::ops::Range;

const PASSAGE_TOKENS: usize = 128;
const TOKENS_PER_OPENING: usize = 31;
/// More text than this for each token asked for is never tokenized.
const BYTES_PER_TOKEN: usize = 16;

/// Evenly spaced ranges of at most `piece` each, which together take `wanted` of `length`, or all of it.
fn spread(length: usize, wanted: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let wanted = wanted.min(length);
    let count = wanted.div_ceil(piece);
    (0..count).map(move |index| {
        let gaps = (length - wanted) * index / count;
        gaps + index * piece..gaps + wanted.min((index + 1) * piece)
    })
}

/// As much of a text as `tokens` can need, from all over it.
pub fn excerpts(text: &str, tokens: usize) -> String {
    spread(
        text.len(),
        BYTES_PER_TOKEN * (tokens + 2 * CHUNK_TOKENS),
        BYTES_PER_TOKEN * PASSAGE_TOKENS,
    )
    .map(|range| &text[text.floor_char_boundary(range.start)..text.floor_char_boundary(range.end)])
    .collect()
}

/// The chunks to calibrate on, then one that is held out for measuring the fit; and any warning.
pub fn chunks(vocab: Vocab, options: &Options) -> Result<(Vec<Vec<u32>>, Vec<String>)> {
    let (text, wanted) = (options.text()?, options.calibration_tokens);
    input::check_breaks(&text).context("the calibration text")?;
    let tokens = vocab.document(&text, false)?;
    ensure!(
        tokens.len() >= 2 * CHUNK_TOKENS,
        "the calibration text has only {} tokens; give at least {}",
        tokens.len(),
        2 * CHUNK_TOKENS
    );
    let used = wanted.min(tokens.len() - CHUNK_TOKENS);
    let passages: Vec<_> = spread(tokens.len(), used + CHUNK_TOKENS, PASSAGE_TOKENS).collect();
    // Dealt like cards, so that each chunk too spans the whole text.
    let hands = (used + CHUNK_TOKENS).div_ceil(CHUNK_TOKENS);
    let dealt: Vec<u32> = (0..hands)
        .flat_map(|hand| passages.iter().skip(hand).step_by(hands))
        .flat_map(|passage| tokens[passage.clone()].to_vec())
        .collect();
    let (calibration, held_out) = dealt.split_at(used);
    let chunks = calibration.chunks(CHUNK_TOKENS).chain([held_out]);
    let shortage = (used < wanted).then(|| {
        format!("the calibration text gives only {used} of the {wanted} tokens asked for")
    });
    Ok((
        chunks
            .map(|chunk| Chunk::plain(chunk, 0, vocab.added_bos()).tokens)
            .collect(),
        Vec::from_iter(shortage),
    ))
}

/// Some of the chunks' tokens again, each as the start of a text.
///
/// Most models turn a text's first token into a sink for attention, by huge activations in a few experts. Where
/// any token can come first, the chunks' own few starts leave that sink broken for many texts.
pub fn openings(vocab: Vocab, chunks: &[Vec<u32>]) -> Vec<Vec<u32>> {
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
        fn passages_are_apart_add_up_and_reach_the_last_part(length in 1usize..5000, wanted in 1usize..5000, piece in 1usize..200) {
            let ranges: Vec<_> = spread(length, wanted, piece).collect();
            prop_assert_eq!(ranges.iter().map(|range| range.len()).sum::<usize>(), wanted.min(length));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
            let end = ranges[ranges.len() - 1].end;
            prop_assert!(end <= length && length - end <= length.div_ceil(ranges.len()));
        }
    }
}
