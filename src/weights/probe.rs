//! The sensitivity probe: what it costs to disturb one part of a model.
//!
//! A probe keeps sketches of the undisturbed model's logits in memory, and gives the mean KLD of a
//! disturbed model from them. How the model is disturbed is up to the caller.

use crate::disk::digest;
use crate::input::Chunk;
use crate::llama::Context;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sketch::Sketch;
use anyhow::Result;
use rand::Rng;
use rayon::prelude::*;

/// Fixed, so that the same disturbance always costs the same.
const SEED: u64 = 0;

/// What the undisturbed model predicted on one text.
#[derive(Default)]
pub struct Probe {
    /// One for each scored position.
    sketches: Vec<Sketch>,
}

/// The arguments of [`Sketch::new`] that differ from position to position.
#[derive(Clone, Copy)]
struct Position {
    next_token: Option<u32>,
    draw_offset: f64,
}

impl Probe {
    /// Runs `chunk` through the undisturbed model.
    pub fn of_chunk(undisturbed: &mut Context, chunk: &Chunk) -> Result<Self> {
        let mut rng = crate::seeded::stream(SEED, &digest::of_tokens(&chunk.tokens));
        let mut probe = Self::default();
        run(undisturbed, chunk, |indices, rows| {
            let position = |index: &usize| Position {
                next_token: Some(chunk.tokens[index + 1]),
                draw_offset: rng.random(),
            };
            let positions: Vec<Position> = indices.iter().map(position).collect();
            probe.keep(rows, &positions)
        })?;
        Ok(probe)
    }

    /// For a caller that runs the model itself: `rows` are the undisturbed logits of a whole text.
    pub fn of_logits(rows: &[&[f32]]) -> Result<Self> {
        let centred = Position {
            next_token: None,
            draw_offset: 0.5,
        };
        let mut probe = Self::default();
        probe.keep(rows, &vec![centred; rows.len()])?;
        Ok(probe)
    }

    /// The mean KLD of a disturbed model on the chunk that this probe was made of.
    pub fn mean_kld_on_chunk(&self, disturbed: &mut Context, chunk: &Chunk) -> Result<f64> {
        let mut klds = Vec::new();
        run(disturbed, chunk, |_, rows| {
            klds.extend(self.klds_from(klds.len(), rows)?);
            Ok(())
        })?;
        Ok(mean(&klds))
    }

    /// The mean KLD of a disturbed model's logits for the text that this probe was made of.
    pub fn mean_kld_of_logits(&self, rows: &[&[f32]]) -> Result<f64> {
        Ok(mean(&self.klds_from(0, rows)?))
    }

    fn keep(&mut self, rows: &[&[f32]], positions: &[Position]) -> Result<()> {
        let sketches: Vec<Sketch> = (rows, positions)
            .into_par_iter()
            .map(|(row, at)| Sketch::new(row, at.next_token, at.draw_offset, false))
            .collect::<Result<_, _>>()?;
        self.sketches.extend(sketches);
        Ok(())
    }

    /// The KLD of each row, where the first row belongs to the sketch at `first`.
    fn klds_from(&self, first: usize, rows: &[&[f32]]) -> Result<Vec<f64>> {
        (rows, &self.sketches[first..])
            .into_par_iter()
            .map(|(row, sketch)| Ok(sketch.compare(row)?.kld))
            .collect()
    }
}

/// A probe for each of several chunks, which gives the mean KLD an interval.
pub struct Probes<'a> {
    chunks: &'a [Chunk],
    probes: Vec<Probe>,
}

impl<'a> Probes<'a> {
    /// Runs every chunk through the undisturbed model.
    pub fn of_chunks(undisturbed: &mut Context, chunks: &'a [Chunk]) -> Result<Self> {
        let probes = chunks
            .iter()
            .map(|chunk| Probe::of_chunk(undisturbed, chunk))
            .collect::<Result<_>>()?;
        Ok(Self { chunks, probes })
    }

    /// Runs every chunk through a disturbed model. The chunk is the independent unit.
    pub fn mean_kld(&self, disturbed: &mut Context) -> Result<Estimate> {
        let mut chunk_means = Vec::new();
        for (chunk, probe) in self.chunks.iter().zip(&self.probes) {
            chunk_means.push(probe.mean_kld_on_chunk(disturbed, chunk)?);
        }
        Ok(Mean::of(chunk_means).multiplicative())
    }
}

/// Decodes a chunk on an empty cache. `receive` gets each batch's scored positions and logits.
fn run(
    context: &mut Context,
    chunk: &Chunk,
    receive: impl FnMut(&[usize], &[&[f32]]) -> Result<()>,
) -> Result<()> {
    context.clear();
    context.feed(0, &chunk.tokens, 0, &chunk.positions(), receive)
}

fn mean(klds: &[f64]) -> f64 {
    klds.iter().sum::<f64>() / klds.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_over_all_positions() {
        let even: &[f32] = &[0.0, 0.0];
        let three_to_one: &[f32] = &[3f32.ln(), 0.0];
        let probe = Probe::of_logits(&[even, even]).unwrap();

        let undisturbed = probe.mean_kld_of_logits(&[even, even]).unwrap();
        assert!(undisturbed.abs() < 1e-6);

        let kld_of_second = 0.5 * (4.0f64 / 3.0).ln();
        let disturbed = probe.mean_kld_of_logits(&[even, three_to_one]).unwrap();
        assert!((disturbed - kld_of_second / 2.0).abs() < 1e-6);
    }
}
