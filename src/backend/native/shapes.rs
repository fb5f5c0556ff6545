//! The context that each kind of content needs.

use super::parts::Divider;
use crate::backend::{Content, Demand, Group, Stem, Stems};
use crate::llama::ROOM_STEP;
use crate::llama::Shape;

/// Above this, giving every sequence the room of the longest would waste much memory.
const LONGEST_SEPARATE_CACHE: usize = 1024;

pub(super) fn one_sequence(tokens: usize, outputs: usize, threads: usize) -> Shape {
    Shape::single(tokens.next_multiple_of(ROOM_STEP), outputs, threads)
}

/// The cells that each prompt takes with its answer.
fn rooms(group: &Group) -> impl Iterator<Item = usize> {
    group
        .questions
        .iter()
        .map(|question| question.tokens.len() + group.n_predict)
}

pub(super) fn longest_room(group: &Group) -> usize {
    rooms(group).max().unwrap_or(0)
}

/// One sequence for each prompt.
pub fn of_group(group: &Group, threads: usize) -> Shape {
    let separate = with_separate_caches(group, threads);
    if longest_room(group) <= LONGEST_SEPARATE_CACHE {
        return separate;
    }
    Shape {
        tokens: rooms(group).sum::<usize>().next_multiple_of(ROOM_STEP),
        unified: true,
        ..separate
    }
}

/// One sequence for each prompt, with the room of the longest.
pub(super) fn with_separate_caches(group: &Group, threads: usize) -> Shape {
    let sequences = group.questions.len();
    Shape {
        tokens: longest_room(group).next_multiple_of(ROOM_STEP),
        sequences,
        unified: false,
        outputs: sequences,
        threads,
    }
}

/// The cells that a stem takes with the most that follows it.
pub(super) fn room_of_stem(stem: &Stem, n_predict: usize) -> usize {
    let given = stem.continuations.iter().map(Vec::len);
    stem.tokens.len() + given.fold(n_predict, usize::max)
}

/// One sequence, which each stem uses in turn.
pub fn of_stems(stems: &Stems, threads: usize) -> Shape {
    let room_of = |stem| room_of_stem(stem, stems.n_predict);
    let room = stems.stems.iter().map(room_of).max().unwrap_or(0);
    one_sequence(room, stems.longest_continuation().max(1), threads)
}

/// The largest context of each kind that a run will make.
pub(super) fn largest(demand: &Demand, divider: Divider) -> Vec<Shape> {
    let threads = divider.threads;
    let mut for_chunks = Vec::new();
    let mut for_groups = Vec::new();
    let mut for_stems = Vec::new();
    for content in &demand.contents {
        match content {
            Content::Chunk(chunk) => {
                for_chunks.push(Shape::single(
                    demand.chunk_ctx,
                    chunk.positions().len(),
                    threads,
                ));
            }
            Content::Group(group) => {
                for_groups.extend(divider.group(group).iter().map(|part| part.shape));
            }
            Content::Stems(stems) => {
                for_stems.extend(divider.stems(stems).iter().map(|part| part.shape));
            }
        }
    }
    let largest = [
        for_chunks.into_iter().max_by_key(|shape| shape.outputs),
        for_groups.into_iter().max_by_key(cells),
        for_stems.into_iter().max_by_key(cells),
    ];
    largest.into_iter().flatten().collect()
}

fn cells(shape: &Shape) -> usize {
    if shape.unified {
        shape.tokens
    } else {
        shape.tokens * shape.sequences
    }
}
