//! Equal units are one piece of evidence, on every axis. This is the one place that says which are equal.

use super::{Chunk, Question};
use crate::disk::digest;
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Something that an interval counts as independent.
pub trait Unit {
    /// Equal for units on which a model must give the same result.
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

/// For each unit, whether it is the first of its kind.
pub fn firsts<'a, U: Unit + 'a>(units: impl IntoIterator<Item = &'a U>) -> Vec<bool> {
    let mut seen = HashSet::new();
    units
        .into_iter()
        .map(|unit| seen.insert(unit.identity()))
        .collect()
}

/// Keeps the first of each kind, and says so if that drops any. `noun` is a plural.
pub fn drop_repeats<U: Unit>(units: &mut Vec<U>, noun: &str) -> Option<String> {
    let total = units.len();
    let mut seen = HashSet::new();
    units.retain(|unit| seen.insert(unit.identity()));
    warning(total - units.len(), total, noun)
}

/// For units that must all be run, such as those of a reference file.
pub fn warning_for<'a, U: Unit + 'a>(
    units: impl IntoIterator<Item = &'a U>,
    noun: &str,
) -> Option<String> {
    let firsts = firsts(units);
    warning(
        firsts.iter().filter(|is_first| !**is_first).count(),
        firsts.len(),
        noun,
    )
}

/// The stretches of plain text that were scored so far.
///
/// A text that repeats within a document falls on the chunks at another offset each time, so such chunks
/// are not equal, and yet hold nothing new.
#[derive(Default)]
pub struct ScoredText(HashSet<u64>);

impl ScoredText {
    /// Long enough that it never recurs by chance.
    const STRETCH_TOKENS: usize = 32;

    /// Adds the tokens after `depth`, unless most of them were scored before. Returns whether it did.
    pub fn add_if_new(&mut self, tokens: &[u32], depth: usize) -> bool {
        let first = (depth + 2)
            .saturating_sub(Self::STRETCH_TOKENS)
            .max(1)
            .min(tokens.len());
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let stretches: Vec<u64> = tokens[first..]
            .windows(Self::STRETCH_TOKENS)
            .map(|stretch| hasher.hash_one(stretch))
            .collect();
        let known = stretches
            .iter()
            .filter(|stretch| self.0.contains(stretch))
            .count();
        let is_new = 2 * known <= stretches.len();
        if is_new {
            self.0.extend(stretches);
        }
        is_new
    }
}

pub fn warning(repeats: usize, total: usize, noun: &str) -> Option<String> {
    (repeats > 0).then(|| {
        format!(
            "{repeats} of {total} {noun} repeat an earlier one token for token; identical {noun} count once"
        )
    })
}
