//! Equal units are one piece of evidence, on every axis. This is the one place that says which
//! units are equal.

use super::{Chunk, Question};
use crate::disk::digest;
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Something that an interval counts as independent, such as a chunk or a question.
pub trait Unit {
    /// A digest that is equal for units on which a model must give the same result.
    fn identity(&self) -> String;
}

impl Unit for Chunk {
    fn identity(&self) -> String {
        digest::of_tokens(&self.tokens)
    }
}

impl Unit for Question {
    fn identity(&self) -> String {
        digest::of_tokens(&self.tokens)
    }
}

/// For each unit, whether no equal one came before it.
pub fn first_occurrences<'a, U: Unit + 'a>(units: impl IntoIterator<Item = &'a U>) -> Vec<bool> {
    let mut seen = HashSet::new();
    units
        .into_iter()
        .map(|unit| seen.insert(unit.identity()))
        .collect()
}

/// The indices of the units that no equal one came before.
pub fn places_of_firsts<'a, U: Unit + 'a>(units: impl IntoIterator<Item = &'a U>) -> Vec<usize> {
    let numbered = first_occurrences(units).into_iter().enumerate();
    numbered
        .filter_map(|(index, is_first)| is_first.then_some(index))
        .collect()
}

/// Drops each unit that equals an earlier one, and returns a warning if there was any.
///
/// `noun` is a plural, such as "prompts".
pub fn drop_repeats<U: Unit>(units: &mut Vec<U>, noun: &str) -> Option<String> {
    let total = units.len();
    let mut seen = HashSet::new();
    units.retain(|unit| seen.insert(unit.identity()));
    warning(total - units.len(), total, noun)
}

/// A warning of repeats among units that must all be run, such as those of a reference file.
pub fn warning_for<'a, U: Unit + 'a>(
    units: impl IntoIterator<Item = &'a U>,
    noun: &str,
) -> Option<String> {
    let firsts = first_occurrences(units);
    let repeats = firsts.iter().filter(|&&is_first| !is_first).count();
    warning(repeats, firsts.len(), noun)
}

/// A warning that `repeats` of `total` units repeat an earlier one, unless none does.
pub fn warning(repeats: usize, total: usize, noun: &str) -> Option<String> {
    if repeats == 0 {
        return None;
    }
    Some(format!(
        "{repeats} of {total} {noun} repeat an earlier one token for token; identical {noun} \
         count once"
    ))
}

/// The stretches of plain text that were scored so far.
///
/// A text that repeats within a document falls on the chunks at another offset each time, so such
/// chunks are not equal, and yet hold nothing new.
#[derive(Default)]
pub struct ScoredText {
    /// For each scored token, the hash of the stretch that ends in it.
    stretches: HashSet<u64>,
}

impl ScoredText {
    /// Long enough that a stretch never recurs by chance.
    const STRETCH_TOKENS: usize = 32;

    /// Adds the tokens after `depth`, unless most were scored before. Returns whether it did.
    pub fn add_if_new(&mut self, tokens: &[u32], depth: usize) -> bool {
        let stretches = Self::hash_stretches(tokens, depth);
        let known = stretches
            .iter()
            .filter(|stretch| self.stretches.contains(stretch))
            .count();
        let is_new = 2 * known <= stretches.len();
        if is_new {
            self.stretches.extend(stretches);
        }
        is_new
    }

    /// The hash of each stretch that ends in a token after `depth`.
    fn hash_stretches(tokens: &[u32], depth: usize) -> Vec<u64> {
        let first_scored = depth + 1;
        let start = first_scored.saturating_sub(Self::STRETCH_TOKENS - 1);
        // The model's opening token may have overwritten the first token of the text.
        let start = start.max(1).min(tokens.len());
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        tokens[start..]
            .windows(Self::STRETCH_TOKENS)
            .map(|stretch| hasher.hash_one(stretch))
            .collect()
    }
}
