//! The tokens that one call decodes.

use crate::llama::ffi;
use std::ptr::null_mut;

/// Tokens to decode together, each with its place in a sequence.
#[derive(Default)]
pub struct Batch {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    /// For each token, the sequences that it belongs to.
    sequences: Vec<Vec<i32>>,
    wants_logits: Vec<i8>,
}

impl Batch {
    pub fn push(&mut self, token: u32, position: usize, sequence: usize, want_logits: bool) {
        self.push_shared(token, position, &[sequence], want_logits);
    }

    /// Adds a token that several sequences of a unified cache have in common, as they do all the
    /// tokens before it.
    pub fn push_shared(
        &mut self,
        token: u32,
        position: usize,
        sequences: &[usize],
        want_logits: bool,
    ) {
        self.tokens.push(token as i32);
        self.positions.push(position as i32);
        self.sequences
            .push(sequences.iter().map(|&sequence| sequence as i32).collect());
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
        let mut list_lengths = Vec::new();
        let mut lists = Vec::new();
        for list in &mut self.sequences {
            list_lengths.push(list.len() as i32);
            lists.push(list.as_mut_ptr());
        }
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
