//! Which chunks each side measures, and in what portions.

use super::CutCorpus;
use super::summary::{ScoredChunk, Scores};
use crate::axis::{Experiment, Measured, Portion, PortionId, Role, Settings, Side, Step};
use crate::backend::{Batching, Content, CorpusScores, CorpusUnit, Passage};
use crate::input::distinct;
use crate::seeded;
use anyhow::Result;
use rand::seq::SliceRandom;

/// The kind of portion that is one chunk. Its number is the chunk's.
pub const CHUNK: &str = "chunk";
/// The kind of portion that is the start of the corpus. Its number says how many chunks it has.
const FIRST_CHUNKS: &str = "first chunks";

/// The floor runs on one chunk in this many.
pub(super) const CHUNKS_PER_FLOOR_CHUNK: usize = 4;
const LEAST_FLOOR_CHUNKS: usize = 4;

fn floor_chunks(chunks: usize) -> usize {
    (chunks / CHUNKS_PER_FLOOR_CHUNK)
        .max(LEAST_FLOOR_CHUNKS)
        .min(chunks)
}

pub(super) fn portions(corpus: &CutCorpus, settings: &Settings) -> Vec<Portion> {
    let passage = |range: std::ops::Range<usize>| {
        Content::Passage(Passage {
            chunks: corpus.chunks[range].to_vec(),
            text: corpus.text.clone(),
        })
    };
    let one_chunk = |index| {
        Portion::new(
            CHUNK,
            index,
            format!("chunk {index}"),
            passage(index..index + 1),
        )
    };
    let first_chunks = |count| {
        Portion::new(
            FIRST_CHUNKS,
            count,
            format!("the first {count} chunks"),
            passage(0..count),
        )
    };
    let all = corpus.chunks.len();
    match settings.capabilities().corpus_unit {
        CorpusUnit::Chunk => shuffled(corpus, settings.seed)
            .into_iter()
            .map(one_chunk)
            .collect(),
        CorpusUnit::WholeText => vec![first_chunks(all), first_chunks(floor_chunks(all))],
    }
}

/// The distinct chunks in a seeded shuffle, so that any start of it is a fair sample.
fn shuffled(corpus: &CutCorpus, seed: u64) -> Vec<usize> {
    let mut order = Vec::from_iter(0..corpus.chunks.len());
    order.shuffle(&mut seeded::stream(seed, "chunk order"));
    let is_first = distinct::first_occurrences(&corpus.chunks);
    order.retain(|&index| is_first[index]);
    order
}

/// The chunks that a candidate is measured on, unless it stops early.
pub fn planned_chunks(experiment: &Experiment) -> usize {
    match experiment.settings.capabilities().corpus_unit {
        CorpusUnit::Chunk => experiment.ids_of(CHUNK).count(),
        // Such a backend scores every chunk of its text, equal or not.
        CorpusUnit::WholeText => experiment.material.corpus.chunks.len(),
    }
}

/// The floor never counts as having stopped early.
pub(super) fn planned_for(side: Side, experiment: &Experiment) -> usize {
    match side.role {
        Role::Floor => covered_chunks(side, experiment),
        Role::Reference | Role::Cell(_) => planned_chunks(experiment),
    }
}

fn covered_chunks(side: Side, experiment: &Experiment) -> usize {
    let chunks = match experiment.settings.capabilities().corpus_unit {
        CorpusUnit::Chunk => side.coverage.chunks,
        // Such a backend cannot stop half way.
        CorpusUnit::WholeText => planned_chunks(experiment),
    };
    match side.role {
        Role::Floor => floor_chunks(chunks),
        Role::Reference | Role::Cell(_) => chunks,
    }
}

/// The fewest that any side may score, before the corpus is known. A whole corpus may be 2 chunks.
pub fn fewest_scored_tokens(settings: &Settings) -> usize {
    let per_chunk = settings.ctx - 1 - settings.depth;
    let chunks = settings
        .chunks
        .map_or(2, |chunks| chunks.min(LEAST_FLOOR_CHUNKS));
    per_chunk.saturating_mul(chunks)
}

pub(super) fn steps(side: Side, experiment: &Experiment) -> Vec<Step> {
    let step = |portion, recorded| match side.role {
        Role::Reference => Step::record(portion),
        Role::Floor | Role::Cell(_) => Step::compare(portion, recorded, Batching::AsRecorded),
    };
    let first_chunks = |number| PortionId {
        kind: FIRST_CHUNKS,
        number,
    };
    let chunks = covered_chunks(side, experiment);
    match experiment.settings.capabilities().corpus_unit {
        CorpusUnit::Chunk => {
            let ids = experiment.ids_of(CHUNK).take(chunks);
            ids.map(|id| step(id, id)).collect()
        }
        CorpusUnit::WholeText => {
            let all = first_chunks(planned_chunks(experiment));
            vec![step(first_chunks(chunks), all)]
        }
    }
}

/// What a side's steps gave.
pub(super) fn scores(measured: &Measured) -> Result<Scores> {
    let mut chunks = Vec::new();
    for step in steps(measured.side, measured.experiment) {
        let by_chunk = match measured.result(&step)? {
            CorpusScores::Summary(summary) => return Ok(Scores::Summary(summary)),
            CorpusScores::Tokens(by_chunk) => by_chunk,
        };
        let first = if step.portion.kind == CHUNK {
            step.portion.number
        } else {
            0
        };
        for (index, tokens) in (first..).zip(by_chunk) {
            chunks.push(ScoredChunk { index, tokens });
        }
    }
    chunks.sort_by_key(|chunk| chunk.index);
    Ok(Scores::Tokens(chunks))
}
