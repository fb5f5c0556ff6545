//! Equal units are one piece of evidence, on every axis. This is the one place that says which are equal.

use super::haystack::Trial;
use super::{Chunk, Question};
use crate::disk::digest;
use std::collections::HashSet;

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

impl Unit for Trial {
    fn identity(&self) -> String {
        digest::of_tokens(&self.tokens)
    }
}

/// For each unit, whether it is the first of its kind.
pub fn firsts<'a, U: Unit + 'a>(units: impl IntoIterator<Item = &'a U>) -> Vec<bool> {
    let mut seen = HashSet::new();
    units.into_iter().map(|unit| seen.insert(unit.identity())).collect()
}

/// Keeps the first of each kind, and says so if that drops any. `noun` is a plural.
pub fn drop_repeats<U: Unit>(units: &mut Vec<U>, noun: &str) -> Option<String> {
    let total = units.len();
    let mut seen = HashSet::new();
    units.retain(|unit| seen.insert(unit.identity()));
    warning(total - units.len(), total, noun)
}

/// For units that must all be run, such as those of a reference file.
pub fn warning_for<'a, U: Unit + 'a>(units: impl IntoIterator<Item = &'a U>, noun: &str) -> Option<String> {
    let firsts = firsts(units);
    warning(firsts.iter().filter(|is_first| !**is_first).count(), firsts.len(), noun)
}

pub fn warning(repeats: usize, total: usize, noun: &str) -> Option<String> {
    (repeats > 0).then(|| {
        format!(
            "{repeats} of {total} {noun} repeat an earlier one token for token; identical {noun} count once"
        )
    })
}
