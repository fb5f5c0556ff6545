//! llama-perplexity's base file, in which a run leaves its log-probabilities.
//!
//! It holds `_logits_`, then little-endian u32 context, vocabulary and chunk count, all tokens, and
//! a row for each scored position. A row is an f32 scale, an f32 minimum, and a u16 level for each
//! token, padded to an even count.

use crate::input::Chunk;
use crate::stats::log_sum_exp;
use crate::stats::sketch::{ClippedRow, Sketch};
use anyhow::{Context, Result, ensure};
use positioned_io::ReadAt;
use rand::Rng;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

/// The bytes with which every base file starts.
pub const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: u64 = 20;
const TOKEN_BYTES: u64 = 4;
/// The u16 words that a row's scale and minimum take up.
const ROW_HEADER_WORDS: usize = 4;
/// How far from 0 rounding and clipping may move the log of a row's total probability.
const LOG_TOTAL_TOLERANCE: f64 = 0.1;
/// A row is clipped this far below its likeliest token.
pub const CLIP_RANGE: f64 = 16.0;

/// An open base file whose header, length and tokens have been checked.
pub struct BaseFile {
    file: File,
    /// The number of tokens in each chunk.
    pub ctx: usize,
    /// The number of tokens that the model knows.
    pub vocabulary: usize,
    /// The tokens of all chunks, one chunk after another.
    tokens: Vec<u32>,
}

/// What a row says of the token that really came next.
pub struct Target {
    /// If it is clipped, the true one is lower.
    pub log_prob: f64,
    pub is_clipped: bool,
}

fn row_bytes(vocabulary: usize) -> u64 {
    let words = ROW_HEADER_WORDS as u64 + vocabulary.next_multiple_of(2) as u64;
    2 * words
}

/// llama-perplexity scores only the second half of a chunk.
pub fn first_scored_position(ctx: usize) -> usize {
    ctx / 2
}

/// The last position has no row, since no token follows it.
fn rows_per_chunk(ctx: usize) -> usize {
    ctx - 1 - first_scored_position(ctx)
}

/// The size in bytes of a base file of these dimensions.
pub fn length(ctx: usize, vocabulary: usize, chunks: usize) -> u64 {
    let chunk_bytes = (rows_per_chunk(ctx) as u64)
        .saturating_mul(row_bytes(vocabulary))
        .saturating_add(TOKEN_BYTES * ctx as u64);
    chunk_bytes
        .saturating_mul(chunks as u64)
        .saturating_add(HEADER_BYTES)
}

impl BaseFile {
    /// Opens a base file, and refuses one that is truncated or damaged.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let damaged = || format!("the base file {name} is truncated or damaged; make it again");
        let mut file =
            File::open(path).with_context(|| format!("cannot read the base file {name}"))?;

        let mut header = [0; HEADER_BYTES as usize];
        let has_header = file.read_exact(&mut header).is_ok() && header.starts_with(MAGIC);
        ensure!(has_header, damaged());
        let dimensions: [u32; 3] = bytemuck::pod_read_unaligned(&header[MAGIC.len()..]);
        let [ctx, vocabulary, chunks] = dimensions.map(|dimension| dimension as usize);
        ensure!(ctx >= 4 && vocabulary > 0 && chunks > 0, damaged());
        let is_whole = file.metadata()?.len() == length(ctx, vocabulary, chunks);
        ensure!(is_whole, damaged());

        let mut tokens = vec![0u32; ctx * chunks];
        file.read_exact(bytemuck::cast_slice_mut(&mut tokens))?;
        let are_known = tokens.iter().all(|&token| (token as usize) < vocabulary);
        ensure!(are_known, damaged());
        Ok(Self {
            file,
            ctx,
            vocabulary,
            tokens,
        })
    }

    /// Refuses a file of other dimensions. llama-perplexity would take any of them from the base
    /// file, or carry on regardless.
    pub fn check_dimensions(&self, ctx: usize, vocabulary: usize, chunks: usize) -> Result<()> {
        ensure!(
            self.ctx == ctx && self.vocabulary == vocabulary && self.chunks() == chunks,
            "the base file has {} chunks of {} tokens over a vocabulary of {}, \
             not {chunks} of {ctx} over {vocabulary}",
            self.chunks(),
            self.ctx,
            self.vocabulary
        );
        Ok(())
    }

    /// The number of chunks in the file.
    pub fn chunks(&self) -> usize {
        self.tokens.len() / self.ctx
    }

    /// One chunk as llama-perplexity scores it. `bos` is the token that the model puts first.
    pub fn chunk(&self, index: usize, bos: Option<u32>) -> Chunk {
        Chunk::plain(self.tokens_of(index), first_scored_position(self.ctx), bos)
    }

    /// One chunk's rows as the native backend would have kept them.
    pub fn sketches(&self, chunk: usize, seed: u64) -> Result<Vec<Sketch>> {
        let mut rng = crate::seeded::stream(seed, &format!("base chunk {chunk}"));
        let mut sketches = Vec::new();
        for position in self.scored_positions() {
            let next = self.tokens_of(chunk)[position + 1];
            sketches.push(Sketch::of_clipped(
                &self.row(chunk, position)?,
                next,
                rng.random(),
            )?);
        }
        Ok(sketches)
    }

    /// The positions of a chunk that have a row.
    pub fn scored_positions(&self) -> Range<usize> {
        first_scored_position(self.ctx)..self.ctx - 1
    }

    /// One for each scored position of a chunk.
    pub fn targets(&self, chunk: usize) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for position in self.scored_positions() {
            let offset = self.row_offset(chunk, position);
            let mut header = [0f32; 2];
            self.file
                .read_exact_at(offset, bytemuck::cast_slice_mut(&mut header))?;
            let [scale, clip] = header;

            let next = self.tokens_of(chunk)[position + 1] as usize;
            let mut level = [0u16];
            let level_offset = offset + 2 * (ROW_HEADER_WORDS + next) as u64;
            self.file
                .read_exact_at(level_offset, bytemuck::cast_slice_mut(&mut level))?;
            targets.push(Target {
                log_prob: f64::from(f32::from(level[0]) * scale + clip),
                is_clipped: level[0] == 0,
            });
        }
        Ok(targets)
    }

    pub fn tokens_of(&self, chunk: usize) -> &[u32] {
        &self.tokens[chunk * self.ctx..][..self.ctx]
    }

    fn row_offset(&self, chunk: usize, position: usize) -> u64 {
        let row = chunk * rows_per_chunk(self.ctx) + position - first_scored_position(self.ctx);
        let first_row = HEADER_BYTES + TOKEN_BYTES * self.tokens.len() as u64;
        first_row + row as u64 * row_bytes(self.vocabulary)
    }

    /// The distribution at one of a chunk's [scored positions](Self::scored_positions).
    pub fn row(&self, chunk: usize, position: usize) -> Result<ClippedRow> {
        let mut words = vec![0u16; row_bytes(self.vocabulary) as usize / 2];
        self.file.read_exact_at(
            self.row_offset(chunk, position),
            bytemuck::cast_slice_mut(&mut words),
        )?;
        let (header, levels) = words.split_at(ROW_HEADER_WORDS);
        let [scale, minimum]: [f32; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
        let log_probs: Vec<f32> = levels[..self.vocabulary]
            .iter()
            .map(|&level| f32::from(level) * scale + minimum)
            .collect();
        // A run with NaN logits writes a file of full size, but no distributions.
        let is_normalised = log_sum_exp(&log_probs).abs() < LOG_TOTAL_TOLERANCE;
        ensure!(
            is_normalised,
            "the base file's rows are not probabilities, so the run that made it gave non-finite logits"
        );
        Ok(ClippedRow {
            log_probs,
            clip: minimum,
        })
    }
}
