//! Reduces rows of logits on all threads.

use crate::backend::recorded_sketch;
use crate::disk::container::Reader;
use crate::stats::sketch::{Comparison, Sketch};
use anyhow::Result;
use rand::Rng;
use rayon::prelude::*;

/// `next_tokens` gives, for each row, the token that really follows.
pub fn sketch(
    rows: &[&[f32]],
    next_tokens: &[Option<u32>],
    rng: &mut impl Rng,
    exact: bool,
) -> Result<Vec<Sketch>> {
    // Drawn here, in order, so that the threads cannot change them.
    let offsets: Vec<f64> = rows.iter().map(|_| rng.random()).collect();
    (rows, next_tokens, offsets)
        .into_par_iter()
        .map(|(row, next, offset)| Ok(Sketch::new(row, *next, offset, exact)?))
        .collect()
}

/// Compares each row with the reference's sketch in the frame that `frames` gives for it.
pub fn compare(rows: &[&[f32]], frames: &[usize], reference: &Reader) -> Result<Vec<Comparison>> {
    (rows, frames)
        .into_par_iter()
        .map(|(row, frame)| {
            let sketch = recorded_sketch(reference, *frame, row.len())?;
            Ok(sketch.compare(row)?)
        })
        .collect()
}
