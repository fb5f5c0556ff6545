//! Deals the calibration text out among its uses, so that no file is judged on text that chose it.

use crate::input::Chunk;
use crate::llama::replay::Passage;
use crate::wording::count;
use anyhow::{Result, ensure};
use rand::seq::SliceRandom;

/// Short, so that the few tokens of a probe still come from several places.
pub const PASSAGE_TOKENS: usize = 256;
/// A passage's first tokens have too little context to be typical. One in this many is left out.
const TOKENS_PER_UNSCORED: usize = 4;
const MOST_HELD_OUT_CHUNKS: usize = 8;
const MOST_CHUNKS_FOR_MOMENTS: usize = 64;
/// Two to hold out, for an interval, and two for the probes.
const LEAST_CHUNKS: usize = 4;
/// Fixed, so that the same text always gives the same file.
const SEED: u64 = 0;

/// The calibration text, in a seeded order.
pub struct Texts {
    /// Whole files are measured on these, and no probe sees them.
    pub held_out: Vec<Chunk>,
    /// The others, or as many as error feedback needs, in the text's own order.
    pub for_moments: Vec<Chunk>,
    /// From the start of each other chunk, and then from what follows.
    passages: Vec<Vec<u32>>,
}

impl Texts {
    /// `bos` is the token that the model wants at the start of every text.
    pub fn deal(mut chunks: Vec<Chunk>, bos: Option<u32>) -> Result<Self> {
        ensure!(
            chunks.len() >= LEAST_CHUNKS,
            "the calibration text gives only {}, and choosing types takes {LEAST_CHUNKS}; \
             give more text, or raise --calibration-tokens",
            count(chunks.len(), "chunk")
        );
        let mut for_moments = chunks.clone();
        chunks.shuffle(&mut crate::seeded::stream(SEED, "calibration"));
        let for_probes = chunks.split_off(MOST_HELD_OUT_CHUNKS.min(chunks.len() / 2));

        let chosen = &for_probes[..for_probes.len().min(MOST_CHUNKS_FOR_MOMENTS)];
        for_moments.retain(|chunk| chosen.iter().any(|one| one.tokens == chunk.tokens));

        let mut passages = Vec::new();
        for place_in_chunk in 0..2 {
            for chunk in &for_probes {
                if let Some(tokens) = chunk.tokens.chunks(PASSAGE_TOKENS).nth(place_in_chunk) {
                    passages.push(Chunk::plain(tokens, 0, bos).tokens);
                }
            }
        }
        Ok(Self {
            held_out: chunks,
            for_moments,
            passages,
        })
    }

    /// `wanted` distinct passages from number `first` on, or all that there are. After the last
    /// comes the first again.
    pub fn passages(&self, first: usize, wanted: usize) -> Vec<Passage> {
        let as_passage = |tokens: &Vec<u32>| Passage {
            tokens: tokens.clone(),
            first_wanted: tokens.len() / TOKENS_PER_UNSCORED,
        };
        let from_first = self.passages.iter().cycle().skip(first);
        let distinct = from_first.take(wanted.min(self.passages.len()));
        distinct.map(as_passage).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_passage_comes_from_a_held_out_chunk() {
        let chunk_of = |token| Chunk::plain(&[token; 512], 256, None);
        let texts = Texts::deal((0..5).map(chunk_of).collect(), None).unwrap();
        let passages = texts.passages(4, 100);
        assert_eq!([texts.held_out.len(), passages.len()], [2, 6]);
        for chunk in &texts.held_out {
            assert!(
                texts
                    .for_moments
                    .iter()
                    .all(|one| one.tokens != chunk.tokens)
            );
            assert!(passages.iter().all(|one| one.tokens[0] != chunk.tokens[0]));
        }
    }
}
