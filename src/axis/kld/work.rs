//! Which chunks each side measures. Each chunk is a portion.

use super::CutCorpus;
use super::summary::ScoredChunk;
use crate::axis::{Experiment, Measured, Portion, Role, Settings, Side, Step};
use crate::backend::{Batching, Content};
use crate::input::distinct;
use crate::seeded;
use anyhow::Result;
use rand::seq::SliceRandom;

/// The kind of portion that is one chunk. Its number is the chunk's.
pub const CHUNK: &str = "chunk";

/// The floor runs on one chunk in this many.
pub(super) const CHUNKS_PER_FLOOR_CHUNK: usize = 4;
const LEAST_FLOOR_CHUNKS: usize = 4;

/// The distinct chunks in a seeded shuffle, so that any start of it is a fair sample.
pub(super) fn portions(corpus: &CutCorpus, settings: &Settings) -> Vec<Portion> {
    let mut order = Vec::from_iter(0..corpus.chunks.len());
    order.shuffle(&mut seeded::stream(settings.seed, "chunk order"));
    let is_first = distinct::first_occurrences(&corpus.chunks);
    order.retain(|&index| is_first[index]);

    let portion = |index: usize| {
        let content = Content::Chunk(corpus.chunks[index].clone());
        Portion::new(CHUNK, index, format!("chunk {index}"), content)
    };
    order.into_iter().map(portion).collect()
}

/// The chunks that a candidate is measured on, unless it stops early.
pub fn planned_chunks(experiment: &Experiment) -> usize {
    experiment.ids_of(CHUNK).count()
}

/// The floor never counts as having stopped early.
pub(super) fn planned_for(side: Side, experiment: &Experiment) -> usize {
    match side.role {
        Role::Floor => covered_chunks(side),
        Role::Reference | Role::Cell(_) => planned_chunks(experiment),
    }
}

/// Those that the floor runs on, where a candidate runs on so many.
pub fn floor_chunks(chunks: usize) -> usize {
    (chunks / CHUNKS_PER_FLOOR_CHUNK)
        .max(LEAST_FLOOR_CHUNKS)
        .min(chunks)
}

fn covered_chunks(side: Side) -> usize {
    let chunks = side.coverage.chunks;
    match side.role {
        Role::Floor => floor_chunks(chunks),
        Role::Reference | Role::Cell(_) => chunks,
    }
}

pub(super) fn steps(side: Side, experiment: &Experiment) -> Vec<Step> {
    let step = |portion| match side.role {
        Role::Reference => Step::record(portion),
        Role::Floor | Role::Cell(_) => Step::compare(portion, Batching::AsRecorded),
    };
    experiment
        .ids_of(CHUNK)
        .take(covered_chunks(side))
        .map(step)
        .collect()
}

/// What a side's steps gave, in the order of the corpus.
pub(super) fn scores(measured: &Measured) -> Result<Vec<ScoredChunk>> {
    let mut chunks = Vec::new();
    for step in steps(measured.side, measured.experiment) {
        chunks.push(ScoredChunk {
            index: step.portion.number,
            tokens: measured.result(&step)?,
        });
    }
    chunks.sort_by_key(|chunk| chunk.index);
    Ok(chunks)
}
