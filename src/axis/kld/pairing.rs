//! Comparing two results on the chunks that both ran.

use super::Kld;
use crate::backend::ChunkSummary;
use crate::input::Chunk;
use crate::input::distinct::Unit;
use crate::stats::Estimate;
use crate::stats::interval::{Mean, multiple};
use std::collections::HashMap;

/// What a chunk is known by in any run, wherever it stands there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChunkIdentity {
    tokens_hash: String,
    scored_tokens: usize,
}

impl ChunkIdentity {
    pub fn of_scored(chunk: &ChunkSummary) -> Self {
        Self {
            tokens_hash: chunk.tokens_hash.clone(),
            scored_tokens: chunk.tokens,
        }
    }

    pub fn of_planned(chunk: &Chunk) -> Self {
        Self {
            tokens_hash: chunk.identity(),
            scored_tokens: chunk.positions().len(),
        }
    }
}

/// One chunk in two results.
pub struct Pair<'a> {
    pub ours: &'a ChunkSummary,
    pub theirs: &'a ChunkSummary,
}

impl Pair<'_> {
    /// Its weight in a mean.
    pub fn tokens(&self) -> f64 {
        self.ours.tokens as f64
    }

    /// Our summed KLD, and theirs.
    fn totals(&self) -> (f64, f64) {
        (
            self.ours.kld * self.tokens(),
            self.theirs.kld * self.tokens(),
        )
    }
}

/// The chunks with the same tokens on both sides, each once.
pub fn pairs<'a>(ours: &'a Kld, theirs: &'a Kld) -> Vec<Pair<'a>> {
    let mut unpaired = HashMap::new();
    for chunk in &theirs.per_chunk {
        unpaired.insert(ChunkIdentity::of_scored(chunk), chunk);
    }
    let pair = |ours| {
        let theirs = unpaired.remove(&ChunkIdentity::of_scored(ours))?;
        Some(Pair { ours, theirs })
    };
    ours.per_chunk.iter().filter_map(pair).collect()
}

/// The chunks of one run that its floor ran too.
pub(super) fn floor_pairs<'a>(ours: &'a Kld, floor: &'a Kld) -> Vec<Pair<'a>> {
    let by_place: HashMap<_, _> = floor
        .per_chunk
        .iter()
        .map(|chunk| (chunk.chunk, chunk))
        .collect();
    let pair = |ours: &'a ChunkSummary| {
        let theirs = *by_place.get(&ours.chunk)?;
        let is_same = ChunkIdentity::of_scored(ours) == ChunkIdentity::of_scored(theirs);
        is_same.then_some(Pair { ours, theirs })
    };
    ours.per_chunk.iter().filter_map(pair).collect()
}

/// The mean of `ours - factor x theirs` in KLD, chunk by chunk. `None` if they share no chunk.
pub fn difference(ours: &Kld, theirs: &Kld, factor: f64) -> Option<Mean> {
    let pairs = pairs(ours, theirs);
    if pairs.is_empty() {
        return None;
    }
    let differences = pairs
        .iter()
        .map(|pair| (pair.ours.kld - factor * pair.theirs.kld, pair.tokens()));
    let resolution = ours.resolution.unwrap_or(0.0) + theirs.resolution.unwrap_or(0.0);
    Some(Mean::weighted(differences).widened(resolution))
}

/// How many times `theirs` our mean KLD is, on the chunks that both ran. `None` if theirs is 0.
pub fn ratio(ours: &Kld, theirs: &Kld) -> Option<Estimate> {
    multiple(pairs(ours, theirs).iter().map(Pair::totals).collect())
}

/// `None` when the floor is 0, or lost in a program's rounding.
pub(super) fn floor_multiple(kld: &Kld, floor: &Kld) -> Option<Estimate> {
    if floor.mean.value <= floor.resolution.unwrap_or(0.0) {
        return None;
    }
    multiple(floor_pairs(kld, floor).iter().map(Pair::totals).collect())
}
