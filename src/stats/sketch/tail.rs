//! The tokens outside a sketch's head: their total weight, and draws from them.

use super::Entry;
use crate::stats::kernels::{self, BLOCK, vectorised};

/// The number of tokens that a sketch draws from its tail.
const DRAWS: usize = 256;

/// The tokens outside a head, weighted against the largest among them so that their sum cannot
/// underflow.
pub(super) struct Tail {
    /// The logit that has a weight of 1.
    shift: f32,
    /// A weight for every token of the vocabulary; 0 for those of the head.
    weights: Vec<f32>,
    /// The sum of each [`BLOCK`] weights.
    block_sums: Vec<f64>,
}

impl Tail {
    /// The tokens that `head` does not name, weighted by `logits`.
    pub(super) fn outside(head: &[Entry], logits: &[f32]) -> Self {
        let mut weights = logits.to_vec();
        for entry in head {
            weights[entry.token as usize] = f32::NEG_INFINITY;
        }
        vectorised(
            #[inline(always)]
            || {
                // The shift stays finite when the head holds every token.
                let shift = kernels::maximum(&weights).max(f32::MIN);
                let block_sums = kernels::exponentiate(&mut weights, shift);
                Self {
                    shift,
                    weights,
                    block_sums,
                }
            },
        )
    }

    fn total_weight(&self) -> f64 {
        self.block_sums.iter().sum()
    }

    /// The log of the summed exponentials of the tail's logits.
    pub(super) fn log_sum(&self) -> f64 {
        f64::from(self.shift) + self.total_weight().ln()
    }

    /// A systematic sample. With the weights laid end to end, it takes the tokens under evenly
    /// spaced targets, the first of which lies `offset` strides in.
    pub(super) fn draw(&self, offset: f64) -> Vec<u32> {
        let stride = self.total_weight() / DRAWS as f64;
        let target = |draw: usize| (draw as f64 + offset) * stride;
        let mut draws = Vec::with_capacity(DRAWS);
        let mut block_start = 0.0;
        for (index, (block, sum)) in self.weights.chunks(BLOCK).zip(&self.block_sums).enumerate() {
            let block_end = block_start + sum;
            let mut walk = BlockWalk::new(block, block_start);
            while draws.len() < DRAWS && target(draws.len()) < block_end {
                let token = index * BLOCK + walk.advance_to(target(draws.len()));
                draws.push(token as u32);
            }
            block_start = block_end;
        }
        draws
    }
}

/// A walk through one block's weights, which adds them up as it goes.
struct BlockWalk<'a> {
    weights: &'a [f32],
    /// The index of the first weight that has not been added.
    next: usize,
    /// The sum of all weights before that one, earlier blocks included.
    reached: f64,
    /// The last token of any weight, in case rounding carries a target past the block.
    chosen: usize,
}

impl<'a> BlockWalk<'a> {
    fn new(weights: &'a [f32], start: f64) -> Self {
        Self {
            weights,
            next: 0,
            reached: start,
            chosen: 0,
        }
    }

    /// The index within the block of the token that lies under `target`.
    fn advance_to(&mut self, target: f64) -> usize {
        while self.reached <= target && self.next < self.weights.len() {
            let weight = self.weights[self.next];
            if weight > 0.0 {
                self.chosen = self.next;
            }
            self.reached += f64::from(weight);
            self.next += 1;
        }
        self.chosen
    }
}
