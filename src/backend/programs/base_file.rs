//! llama-perplexity's base file, in which a reference run leaves its log-probabilities.
//!
//! It holds `_logits_`, then little-endian u32 context, vocabulary and chunk count, all tokens, and
//! a row for each scored position. A row is an f32 scale, an f32 minimum, and a u16 level for each
//! token, padded to an even count.

use crate::disk;
use crate::input::Chunk;
use crate::stats::log_sum_exp;
use crate::stats::sketch::Sketch;
use anyhow::{Context, Result, ensure};
use positioned_io::ReadAt;
use rand::Rng;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use tempfile::NamedTempFile;

/// The bytes with which every base file starts.
pub const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: u64 = 20;
const TOKEN_BYTES: u64 = 4;
/// The u16 words that a row's scale and minimum take up.
const ROW_HEADER_WORDS: usize = 4;
/// How far from 0 rounding and clipping may move the log of a row's total probability.
const LOG_TOTAL_TOLERANCE: f64 = 0.1;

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

/// The reference's distribution at one scored position.
struct Row {
    log_probs: Vec<f32>,
    /// The minimum to which smaller log-probabilities were raised.
    clip: f32,
}

fn row_bytes(vocabulary: usize) -> u64 {
    let words = ROW_HEADER_WORDS as u64 + vocabulary.next_multiple_of(2) as u64;
    2 * words
}

/// llama-perplexity scores only the second half of a chunk.
fn first_scored_position(ctx: usize) -> usize {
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

    /// The number of scored positions in each chunk.
    pub fn rows_per_chunk(&self) -> usize {
        rows_per_chunk(self.ctx)
    }

    /// One chunk as llama-perplexity scores it. `bos` is the token that the model puts first.
    pub fn chunk(&self, index: usize, bos: Option<u32>) -> Chunk {
        Chunk::plain(self.tokens_of(index), first_scored_position(self.ctx), bos)
    }

    /// One chunk's rows as the native backend would have kept them.
    pub fn sketches(&self, chunk: usize, seed: u64) -> Result<Vec<Sketch>> {
        let mut rng = crate::seeded::stream(seed, &format!("base chunk {chunk}"));
        let next_tokens = &self.tokens_of(chunk)[first_scored_position(self.ctx) + 1..];
        let mut sketches = Vec::with_capacity(next_tokens.len());
        for (index, &next) in next_tokens.iter().enumerate() {
            let Row { log_probs, clip } = self.read_row(chunk * self.rows_per_chunk() + index)?;
            // A reference with NaN logits writes a file of full size, but no distributions.
            ensure!(
                log_sum_exp(&log_probs).abs() < LOG_TOTAL_TOLERANCE,
                "its rows are not probabilities, so the run that made it gave non-finite logits; \
                 make it again"
            );
            sketches.push(Sketch::of_clipped(&log_probs, clip, next, rng.random())?);
        }
        Ok(sketches)
    }

    /// Fills `target` with a base file of the first `chunks` chunks.
    pub fn write_first_chunks(
        &self,
        chunks: usize,
        mut target: NamedTempFile,
    ) -> Result<NamedTempFile> {
        let needed = length(self.ctx, self.vocabulary, chunks);
        disk::check_free_space(target.path(), needed, "the floor's base file")?;

        let mut opening = MAGIC.to_vec();
        for dimension in [self.ctx, self.vocabulary, chunks] {
            opening.extend((dimension as u32).to_le_bytes());
        }
        opening.extend_from_slice(bytemuck::cast_slice(&self.tokens[..chunks * self.ctx]));
        target.write_all(&opening)?;

        let start = self.row_offset(0);
        let end = self.row_offset(chunks * self.rows_per_chunk());
        let mut source = &self.file;
        source.seek(SeekFrom::Start(start))?;
        std::io::copy(&mut source.take(end - start), target.as_file_mut())?;
        Ok(target)
    }

    fn tokens_of(&self, chunk: usize) -> &[u32] {
        &self.tokens[chunk * self.ctx..][..self.ctx]
    }

    /// Where a row starts. Rows are numbered through the whole file.
    fn row_offset(&self, row: usize) -> u64 {
        let first_row = HEADER_BYTES + TOKEN_BYTES * self.tokens.len() as u64;
        first_row + row as u64 * row_bytes(self.vocabulary)
    }

    fn read_row(&self, row: usize) -> Result<Row> {
        let mut words = vec![0u16; row_bytes(self.vocabulary) as usize / 2];
        self.file
            .read_exact_at(self.row_offset(row), bytemuck::cast_slice_mut(&mut words))?;
        let (header, levels) = words.split_at(ROW_HEADER_WORDS);
        let [scale, minimum]: [f32; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
        let log_probs = levels[..self.vocabulary]
            .iter()
            .map(|&level| f32::from(level) * scale + minimum)
            .collect();
        Ok(Row {
            log_probs,
            clip: minimum,
        })
    }
}
