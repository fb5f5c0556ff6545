//! The tokens that one call decodes.

use crate::llama::ffi;
use std::ptr::{from_mut, null_mut};

/// Tokens to decode together, each with its place in a sequence.
#[derive(Default)]
pub struct Batch {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    sequences: Vec<i32>,
    wants_logits: Vec<i8>,
}

impl Batch {
    pub fn push(&mut self, token: u32, position: usize, sequence: usize, want_logits: bool) {
        self.tokens.push(token as i32);
        self.positions.push(position as i32);
        self.sequences.push(sequence as i32);
        self.wants_logits.push(want_logits.into());
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The indices of the tokens whose logits are wanted.
    pub(super) fn outputs(&self) -> Vec<i32> {
        (0..self.len())
            .filter(|&index| self.wants_logits[index] != 0)
            .map(|index| index as i32)
            .collect()
    }

    /// Lends the batch to `work` as llama.cpp takes it. Each array has `n_tokens` entries, and
    /// lives until `work` returns.
    pub(super) fn with_raw<T>(&mut self, work: impl FnOnce(ffi::llama_batch) -> T) -> T {
        // llama.cpp lets a token belong to a list of sequences. Here each list has one entry.
        let mut list_lengths = vec![1; self.len()];
        let mut lists: Vec<*mut i32> = self.sequences.iter_mut().map(from_mut).collect();
        work(ffi::llama_batch {
            n_tokens: self.tokens.len() as i32,
            token: self.tokens.as_mut_ptr(),
            embd: null_mut(),
            pos: self.positions.as_mut_ptr(),
            n_seq_id: list_lengths.as_mut_ptr(),
            seq_id: lists.as_mut_ptr(),
            logits: self.wants_logits.as_mut_ptr(),
        })
    }
}
