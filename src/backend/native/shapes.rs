//! The context that each kind of content needs.

use crate::backend::effective::CELL_STEP;
use crate::backend::{Content, Demand, Group, Stems};
use crate::llama::Shape;

/// Above this, giving every sequence the room of the longest would waste much memory.
const LONGEST_SEPARATE_CACHE: usize = 1024;

pub(super) fn one_sequence(tokens: usize, outputs: usize, threads: usize) -> Shape {
    Shape::single(tokens.next_multiple_of(CELL_STEP), outputs, threads)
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
    let longest = longest_room(group);
    let unified = longest > LONGEST_SEPARATE_CACHE;
    let tokens = if unified { rooms(group).sum() } else { longest };
    let sequences = group.questions.len();
    Shape {
        tokens: tokens.next_multiple_of(CELL_STEP),
        sequences,
        unified,
        outputs: sequences,
        threads,
    }
}

/// One sequence, which each stem uses in turn.
pub fn of_stems(stems: &Stems, threads: usize) -> Shape {
    let lengths = stems.stems.iter().map(|stem| stem.tokens.len());
    let longest = lengths.max().unwrap_or(0);
    let room = stems.longest_continuation();
    one_sequence(longest + room, room.max(1), threads)
}

/// The largest context of each kind that a run will make.
pub(super) fn largest(demand: &Demand, threads: usize) -> Vec<Shape> {
    let mut for_chunks = Vec::new();
    let mut for_groups = Vec::new();
    let mut for_stems = Vec::new();
    for content in &demand.contents {
        match content {
            Content::Passage(passage) => {
                let outputs = passage.chunks.iter().map(|chunk| chunk.positions().len());
                for_chunks.extend(
                    outputs.map(|outputs| Shape::single(demand.chunk_ctx, outputs, threads)),
                );
            }
            Content::Group(group) => for_groups.push(of_group(group, threads)),
            Content::Stems(stems) => for_stems.push(of_stems(stems, threads)),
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
