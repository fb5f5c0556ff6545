//! One chunk through the model. Logits are reduced batch by batch, so memory does not grow with the context.

use super::{compare_rows, sketch_rows};
use crate::backend::{Keep, Progress};
use crate::disk::container::Reader;
use crate::input::Chunk;
use crate::llama::Context;
use crate::stats::sketch::{Comparison, Sketch};
use anyhow::Result;
use rand::Rng;
use rayon::prelude::*;

pub fn record(
    context: &mut Context,
    chunk: &Chunk,
    keep: &mut Keep,
    progress: Progress,
) -> Result<()> {
    sketch(context, chunk, keep.seed, keep.exact, progress, |sketch| {
        keep.frames.push(&sketch)
    })
}

/// For comparisons that stay in memory.
pub fn sketch_chunk(context: &mut Context, chunk: &Chunk) -> Result<Vec<Sketch>> {
    let mut sketches = Vec::new();
    context.clear();
    sketch(context, chunk, 0, false, &mut |_| {}, |sketch| {
        sketches.push(sketch);
        Ok(())
    })?;
    Ok(sketches)
}

/// The mean KLD from what [`sketch_chunk`] gave.
pub fn compare_with(context: &mut Context, chunk: &Chunk, sketches: &[Sketch]) -> Result<f64> {
    let mut klds = Vec::new();
    context.clear();
    feed(context, chunk, &mut |_| {}, |_, rows| {
        let compared = (rows, &sketches[klds.len()..])
            .into_par_iter()
            .map(|(row, sketch)| sketch.compare(row).map(|compared| compared.kld));
        klds.extend(compared.collect::<Result<Vec<_>, _>>()?);
        Ok(())
    })?;
    Ok(klds.iter().sum::<f64>() / klds.len() as f64)
}

fn sketch(
    context: &mut Context,
    chunk: &Chunk,
    seed: u64,
    exact: bool,
    progress: Progress,
    mut keep: impl FnMut(Sketch) -> Result<()>,
) -> Result<()> {
    let mut rng = crate::seeded::stream(seed, &crate::disk::digest::of_tokens(&chunk.tokens));
    feed(context, chunk, progress, |positions, rows| {
        let next: Vec<_> = positions
            .iter()
            .map(|position| Some(chunk.tokens[position + 1]))
            .collect();
        let offsets: Vec<f64> = positions.iter().map(|_| rng.random()).collect();
        sketch_rows(rows, &next, &offsets, exact)?
            .into_iter()
            .try_for_each(&mut keep)
    })
}

pub fn score(
    context: &mut Context,
    chunk: &Chunk,
    reference: &Reader,
    frames: &mut impl Iterator<Item = usize>,
    progress: Progress,
) -> Result<Vec<Comparison>> {
    let mut scores = Vec::new();
    feed(context, chunk, progress, |_, rows| {
        scores.extend(compare_rows(
            rows,
            &frames.take(rows.len()).collect::<Vec<_>>(),
            reference,
        )?);
        Ok(())
    })?;
    Ok(scores)
}

fn feed(
    context: &mut Context,
    chunk: &Chunk,
    progress: Progress,
    mut reduce: impl FnMut(&[usize], &[&[f32]]) -> Result<()>,
) -> Result<()> {
    let (step, mut done) = (context.micro_batch, 0);
    context.feed(
        0,
        &chunk.tokens,
        0,
        &chunk.positions(),
        |positions, rows| {
            done += step;
            progress(done as f64 / chunk.tokens.len() as f64);
            reduce(positions, rows)
        },
    )
}
