//! llama-perplexity's base file.
//!
//! `_logits_`, then little-endian u32 context, vocabulary and chunk count, all tokens, and a row for
//! each scored position: an f32 scale, an f32 minimum, and a u16 for each token, padded to an even count.

use crate::input::Chunk;
use crate::stats::sketch::Sketch;
use anyhow::{Context, Result, ensure};
use rand::Rng;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use tempfile::NamedTempFile;

pub const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: u64 = 20;

pub struct BaseFile {
    file: File,
    pub ctx: usize,
    pub vocabulary: usize,
    tokens: Vec<u32>,
}

fn row_bytes(vocabulary: usize) -> u64 {
    8 + 2 * vocabulary.next_multiple_of(2) as u64
}

fn rows_per_chunk(ctx: usize) -> usize {
    ctx - 1 - ctx / 2
}

pub fn length(ctx: usize, vocabulary: usize, chunks: usize) -> u64 {
    let chunk = (rows_per_chunk(ctx) as u64)
        .saturating_mul(row_bytes(vocabulary))
        .saturating_add(4 * ctx as u64);
    chunk
        .saturating_mul(chunks as u64)
        .saturating_add(HEADER_BYTES)
}

impl BaseFile {
    pub fn open(path: &Path) -> Result<Self> {
        let damaged = || {
            format!(
                "the base file {} is truncated or damaged; make it again",
                path.display()
            )
        };
        let mut file = File::open(path)
            .with_context(|| format!("cannot read the base file {}", path.display()))?;
        let mut header = [0; HEADER_BYTES as usize];
        file.read_exact(&mut header)
            .ok()
            .filter(|()| header.starts_with(MAGIC))
            .with_context(damaged)?;
        let [ctx, vocabulary, chunks] =
            [8, 12, 16].map(|at| bytemuck::pod_read_unaligned::<u32>(&header[at..at + 4]) as usize);
        ensure!(
            ctx >= 4
                && vocabulary > 0
                && chunks > 0
                && file.metadata()?.len() == length(ctx, vocabulary, chunks),
            damaged()
        );
        let mut tokens = vec![0u32; ctx * chunks];
        file.read_exact(bytemuck::cast_slice_mut(&mut tokens))?;
        ensure!(
            tokens.iter().all(|&token| (token as usize) < vocabulary),
            damaged()
        );
        Ok(Self {
            file,
            ctx,
            vocabulary,
            tokens,
        })
    }

    /// llama-perplexity would take any of these from the base file, or carry on regardless.
    pub fn expect(&self, ctx: usize, vocabulary: usize, chunks: usize) -> Result<()> {
        ensure!(
            (self.ctx, self.vocabulary, self.chunks()) == (ctx, vocabulary, chunks),
            "the base file has {} chunks of {} tokens over a vocabulary of {}, not {chunks} of {ctx} over {vocabulary}",
            self.chunks(),
            self.ctx,
            self.vocabulary
        );
        Ok(())
    }

    pub fn chunks(&self) -> usize {
        self.tokens.len() / self.ctx
    }

    pub fn rows_per_chunk(&self) -> usize {
        rows_per_chunk(self.ctx)
    }

    pub fn chunk(&self, index: usize, bos: Option<u32>) -> Chunk {
        Chunk::plain(
            &self.tokens[index * self.ctx..][..self.ctx],
            self.ctx / 2,
            bos,
        )
    }

    fn row_offset(&self, row: usize) -> u64 {
        HEADER_BYTES + 4 * self.tokens.len() as u64 + row as u64 * row_bytes(self.vocabulary)
    }

    /// One chunk's rows as the native backend would have kept them.
    pub fn sketches(&self, chunk: usize, seed: u64) -> Result<Vec<Sketch>> {
        let mut rng = crate::seeded::stream(seed, &format!("base chunk {chunk}"));
        (0..self.rows_per_chunk()).map(|row| {
            let (log_probs, clip) = self.row(chunk, row)?;
            // A reference with NaN logits writes a file of full size, whose rows are no distributions.
            let total = crate::stats::log_sum_exp(&log_probs);
            ensure!(total.abs() < 0.1, "its rows are not probabilities, so the run that made it gave non-finite logits; make it again");
            Ok(Sketch::of_clipped(&log_probs, clip, self.tokens[chunk * self.ctx + self.ctx / 2 + row + 1], rng.random())?)
        }).collect()
    }

    /// Log-probabilities, and the minimum to which the smaller ones were raised.
    fn row(&self, chunk: usize, row: usize) -> Result<(Vec<f32>, f32)> {
        let mut words = vec![0u16; row_bytes(self.vocabulary) as usize / 2];
        self.file.read_exact_at(
            bytemuck::cast_slice_mut(&mut words),
            self.row_offset(chunk * self.rows_per_chunk() + row),
        )?;
        let [scale, minimum]: [f32; 2] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..4]));
        Ok((
            words[4..][..self.vocabulary]
                .iter()
                .map(|&level| f32::from(level) * scale + minimum)
                .collect(),
            minimum,
        ))
    }

    /// Fills `target` with a base file of the first `chunks` chunks.
    pub fn write_start(&self, chunks: usize, mut target: NamedTempFile) -> Result<NamedTempFile> {
        crate::disk::check_free_space(
            target.path(),
            length(self.ctx, self.vocabulary, chunks),
            "the floor's base file",
        )?;
        let header = [self.ctx, self.vocabulary, chunks]
            .map(|number| (number as u32).to_le_bytes())
            .concat();
        target.write_all(
            &[
                MAGIC,
                &header[..],
                bytemuck::cast_slice(&self.tokens[..chunks * self.ctx]),
            ]
            .concat(),
        )?;
        (&self.file).seek(SeekFrom::Start(self.row_offset(0)))?;
        std::io::copy(
            &mut (&self.file)
                .take(self.row_offset(chunks * self.rows_per_chunk()) - self.row_offset(0)),
            target.as_file_mut(),
        )?;
        Ok(target)
    }
}
