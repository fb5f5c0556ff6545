//! The corpus through llama-perplexity, which writes each side's log-probabilities to a base file.
//!
//! It runs on a piece of a few chunks at a time, so that the file stays small.

use super::base_file::{self, BaseFile};
use super::process::Finished;
use super::runner::{Invocation, text_of};
use super::spelling::{Spelled, spell};
use super::{Programs, output};
use crate::backend::{Recorder, recorded_sketch};
use crate::disk::container::Reader;
use crate::disk::{self, digest};
use crate::input::{Chunk, shared_start};
use crate::seeded;
use crate::stats::sketch::{ClippedRow, Comparison, Sketch};
use anyhow::{Context, Result, anyhow, ensure};
use rand::Rng;
use rayon::prelude::*;
use tempfile::NamedTempFile;

/// A piece has at most this many chunks, and no more bytes than this unless one chunk has.
const PIECE_CHUNKS: usize = 8;
const PIECE_BYTES: u64 = 512 << 20;

/// What one run of llama-perplexity wrote.
pub(super) struct Piece {
    base: BaseFile,
    /// The tokens of each chunk in the file, or `None` for filler.
    slots: Vec<Option<Vec<u32>>>,
    /// Each chunk's summed loss, which nothing has clipped.
    losses: Vec<f64>,
    /// Removes the file.
    _file: NamedTempFile,
}

impl Piece {
    fn slot_of(&self, chunk: &Chunk) -> Option<usize> {
        self.slots
            .iter()
            .position(|tokens| tokens.as_ref() == Some(&chunk.tokens))
    }

    /// What `reduce` makes of each of the chunk's scored positions, given its number among them and
    /// its row.
    fn reduce_rows<T: Send>(
        &self,
        chunk: &Chunk,
        reduce: impl Fn(usize, ClippedRow) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let slot = self.slot_of(chunk).context("the piece lacks its chunk")?;
        let shortfall = self.shortfall(slot)?;
        let reduce_at = |(number, position): (usize, usize)| {
            let mut row = self.base.row(slot, position)?;
            let next = chunk.tokens[position + 1];
            if row.is_clipped(next) {
                row.log_probs[next as usize] -= shortfall;
            }
            reduce(number, row)
        };
        chunk
            .positions()
            .into_par_iter()
            .enumerate()
            .map(reduce_at)
            .collect()
    }

    /// How far below their clips the chunk's clipped targets lie, on average. With that taken off
    /// them, perplexity is what the program itself found.
    fn shortfall(&self, slot: usize) -> Result<f32> {
        let targets = self.base.targets(slot)?;
        let in_file: f64 = targets.iter().map(|target| -target.log_prob).sum();
        let clipped = targets.iter().filter(|target| target.is_clipped).count();
        Ok(((self.losses[slot] - in_file).max(0.0) / clipped.max(1) as f64) as f32)
    }
}

impl Programs {
    /// Records one sketch for each scored position.
    pub(super) fn record_chunk(&mut self, chunk: &Chunk, recorder: &mut Recorder) -> Result<()> {
        let mut rng = seeded::stream(recorder.seed, &digest::of_tokens(&chunk.tokens));
        let positions = chunk.positions();
        let offsets = Vec::from_iter(positions.iter().map(|_| rng.random::<f64>()));
        let sketches = self.piece_with(chunk)?.reduce_rows(chunk, |number, row| {
            Ok(Sketch::of_clipped(
                &row,
                chunk.tokens[positions[number] + 1],
                offsets[number],
            )?)
        })?;
        sketches
            .iter()
            .try_for_each(|sketch| recorder.frames.push(sketch))
    }

    /// Compares each scored position with the reference's sketches.
    pub(super) fn score_chunk(
        &mut self,
        chunk: &Chunk,
        reference: &Reader,
    ) -> Result<Vec<Comparison>> {
        self.piece_with(chunk)?.reduce_rows(chunk, |number, row| {
            let sketch = recorded_sketch(reference, number, row.log_probs.len())?;
            Ok(sketch.compare_clipped(&row)?)
        })
    }

    /// The last piece if that has the chunk, or else a new one that starts with it.
    fn piece_with(&mut self, chunk: &Chunk) -> Result<&Piece> {
        let piece = match self
            .piece
            .take()
            .filter(|piece| piece.slot_of(chunk).is_some())
        {
            Some(piece) => piece,
            None => self.run_piece(&self.chunks_of_piece(chunk))?,
        };
        let piece = self.piece.insert(piece);
        for tokens in piece.slots.iter().flatten() {
            self.upcoming.retain(|chunk| chunk.tokens != *tokens);
        }
        Ok(piece)
    }

    fn chunks_of_piece<'a>(&'a self, first: &'a Chunk) -> Vec<&'a Chunk> {
        let chunk_bytes =
            base_file::length(first.tokens.len(), self.runner.file.vocabulary().len(), 1);
        let most = PIECE_CHUNKS
            .min((PIECE_BYTES / chunk_bytes) as usize)
            .max(1);
        let others = self
            .upcoming
            .iter()
            .filter(|chunk| chunk.tokens != first.tokens);
        std::iter::once(first).chain(others).take(most).collect()
    }

    fn run_piece(&self, chunks: &[&Chunk]) -> Result<Piece> {
        let Spelled { text, slots } = spell(chunks, self.tokenizer.vocab())?;
        let ctx = chunks[0].tokens.len();
        let vocabulary = self.runner.file.vocabulary().len();

        let corpus = NamedTempFile::new()?;
        // The program drops one final newline.
        std::fs::write(&corpus, format!("{text}\n"))?;
        let file = NamedTempFile::new()?;
        let length = base_file::length(ctx, vocabulary, slots.len());
        disk::check_free_space(file.path(), length, "llama-perplexity's base file")?;

        let count = slots.len().to_string();
        let mut flags = vec!["--no-escape"];
        flags.extend(["-f", text_of(corpus.path())?]);
        flags.extend(["--chunks", &count]);
        flags.extend(["--kl-divergence-base", text_of(file.path())?]);
        let invocation = Invocation {
            variant: &self.variant,
            ctx,
            tokens: ctx * slots.len(),
            flags: &flags,
        };

        let slots = Vec::from_iter(
            slots
                .iter()
                .map(|slot| slot.map(|index| chunks[index].tokens.clone())),
        );
        let (base, running_ppl) = self.runner.perplexity(&invocation, |finished| {
            let running_ppl = read_estimates(finished, slots.len())?;
            let base = BaseFile::open(file.path())?;
            base.check_dimensions(ctx, vocabulary, slots.len())?;
            self.check_tokens(&base, &slots)?;
            Ok((base, running_ppl))
        })?;
        Ok(Piece {
            losses: losses(&running_ppl, base.scored_positions().len()),
            base,
            slots,
            _file: file,
        })
    }

    /// Rows of other tokens would give figures that look right, and mean nothing.
    fn check_tokens(&self, base: &BaseFile, slots: &[Option<Vec<u32>>]) -> Result<()> {
        let vocab = self.tokenizer.vocab();
        for (slot, ours) in slots.iter().enumerate() {
            let Some(ours) = ours else { continue };
            let theirs = base.chunk(slot, vocab.added_bos()).tokens;
            let alike = shared_start(ours, &theirs);
            ensure!(
                alike == ours.len(),
                "this build tokenizes otherwise than the reference: it cuts {:?} where that has \
                 {:?}; compare builds whose tokenizers agree",
                vocab.text(&theirs[alike..=alike]),
                vocab.text(&ours[alike..=alike])
            );
        }
        Ok(())
    }
}

/// The perplexity after each chunk, of a run that got to its end.
fn read_estimates(finished: &Finished, chunks: usize) -> Result<Vec<f64>> {
    let running_ppl = output::running_estimates(&finished.stdout, chunks);
    // The running estimates tell in which chunk it went wrong.
    let has_started = finished.stdout.contains('[');
    output::final_estimate(&finished.stderr).map_err(|error| match &running_ppl {
        Err(cause) if has_started => anyhow!("{error}: {cause}"),
        _ => error,
    })?;
    running_ppl
}

/// Each chunk's summed loss, by differencing the running perplexity.
fn losses(running_ppl: &[f64], tokens_per_chunk: usize) -> Vec<f64> {
    let mut losses = Vec::new();
    let mut total_before = 0.0;
    for (chunks, ppl) in (1..).zip(running_ppl) {
        let total = (chunks * tokens_per_chunk) as f64 * ppl.ln();
        losses.push(total - total_before);
        total_before = total;
    }
    losses
}
