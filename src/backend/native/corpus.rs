//! One chunk through the model. Logits are reduced batch by batch, so memory does not grow with the
//! context.

use super::rows;
use crate::backend::{Progress, Recorder};
use crate::disk::container::Reader;
use crate::disk::digest;
use crate::input::Chunk;
use crate::llama::Context;
use crate::seeded;
use crate::stats::sketch::Comparison;
use anyhow::Result;

/// Records one sketch for each scored position.
pub fn record(
    context: &mut Context,
    chunk: &Chunk,
    recorder: &mut Recorder,
    progress: Progress,
) -> Result<()> {
    let mut rng = seeded::stream(recorder.seed, &digest::of_tokens(&chunk.tokens));
    feed(context, chunk, progress, |positions, logits| {
        let next_tokens: Vec<_> = positions
            .iter()
            .map(|position| Some(chunk.tokens[position + 1]))
            .collect();
        for sketch in rows::sketch(logits, &next_tokens, &mut rng, recorder.exact)? {
            recorder.frames.push(&sketch)?;
        }
        Ok(())
    })
}

/// Compares each scored position with the reference's sketches.
pub fn score(
    context: &mut Context,
    chunk: &Chunk,
    reference: &Reader,
    progress: Progress,
) -> Result<Vec<Comparison>> {
    let mut scores = Vec::new();
    feed(context, chunk, progress, |_, logits| {
        let start = scores.len();
        let frames = Vec::from_iter(start..start + logits.len());
        scores.extend(rows::compare(logits, &frames, reference)?);
        Ok(())
    })?;
    Ok(scores)
}

/// `reduce` gets each batch's scored positions and their logits.
fn feed(
    context: &mut Context,
    chunk: &Chunk,
    progress: Progress,
    mut reduce: impl FnMut(&[usize], &[&[f32]]) -> Result<()>,
) -> Result<()> {
    let micro_batch = context.micro_batch;
    let mut tokens_done = 0;
    context.feed(
        0,
        &chunk.tokens,
        0,
        &chunk.positions(),
        |positions, logits| {
            tokens_done += micro_batch;
            progress(tokens_done as f64 / chunk.tokens.len() as f64);
            reduce(positions, logits)
        },
    )
}
