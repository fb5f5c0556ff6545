//! The two ways of running a model, behind one trait. It is cut at measurements, since programs give no logits.

mod description;
pub mod native;
pub mod programs;

use crate::axis::haystack::Trial;
use crate::disk::container::{Reader, Writer};
use crate::input::{Chunk, Question};
use crate::record::{ChunkValues, Effective, Printed, Speed};
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub use description::reads_variable;

/// Told what share of a measurement is done.
pub type Progress<'a> = &'a mut dyn FnMut(f64);

pub trait Backend {
    /// `shapes` are the contexts that the run will need, which a RAM budget must hold.
    fn describe(&mut self, at_ctx: usize, shapes: &[crate::llama::Shape]) -> Result<Description>;
    fn speed(&mut self) -> Result<Speed>;
    /// As the reference: keeps what later comparisons need.
    fn record_corpus(
        &mut self,
        passage: &Passage,
        keep: &mut Keep,
        progress: Progress,
    ) -> Result<RecordedCorpus>;
    fn score_corpus(
        &mut self,
        passage: &Passage,
        reference: &Kept<RecordedCorpus>,
        progress: Progress,
    ) -> Result<CorpusScores>;
    /// Answers greedily. With `keep`, as the reference.
    fn answer(
        &mut self,
        group: &Group,
        keep: Option<&mut Keep>,
        progress: Progress,
    ) -> Result<Vec<Answer>>;
    /// Goes along the reference's answers. `in_one_piece` is the floor's other batch shape.
    fn follow(
        &mut self,
        group: &Group,
        reference: &Kept<Vec<Answer>>,
        in_one_piece: bool,
        progress: Progress,
    ) -> Result<Vec<Answer>>;
    fn retrieve(&mut self, trials: &[Trial], progress: Progress) -> Result<Vec<Attempt>>;
    /// What the pager did since this was last asked.
    fn take_pager_counts(&mut self) -> Option<crate::llama::pager::Counts> {
        None
    }
}

/// Where a reference puts what it keeps, and how.
pub struct Keep<'a> {
    pub frames: &'a mut Writer,
    /// For a file that a program writes itself.
    pub attachment: PathBuf,
    pub exact: bool,
    pub seed: u64,
}

pub struct Kept<T> {
    pub result: T,
    pub frames: Reader,
    pub attachment: PathBuf,
}

/// A stretch of the corpus that is measured as one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passage {
    pub chunks: Vec<Chunk>,
    /// The text that the chunks were cut from, for a backend that tokenizes it itself.
    pub text: Option<String>,
}

/// Prompts that are decoded together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub questions: Vec<Question>,
    pub n_predict: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub effective: Effective,
    pub warnings: Vec<String>,
    /// Under the pager: the weights that do not fit, which a batch that touches them all must read.
    pub streamed_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordedCorpus {
    /// llama-perplexity's final estimate.
    pub ppl: Option<Printed>,
    /// Its estimate after each chunk, which no base file has clipped.
    #[serde(default)]
    pub running_ppl: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CorpusScores {
    /// For each chunk, every scored position.
    Tokens(Vec<Vec<Comparison>>),
    Summary {
        figures: BTreeMap<String, Printed>,
        chunks: Vec<ChunkValues>,
        resolution: f64,
    },
}

/// Reference files store this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The likeliest token at each step, the closing one included.
    pub tokens: Vec<u32>,
    /// Without the closing token. Empty when following the reference's tokens.
    pub text: String,
    pub retokenized: bool,
    /// As the reference: the frame that holds each step's sketch.
    pub frames: Vec<usize>,
    /// When following the reference's tokens: each step's divergence.
    pub klds: Option<Vec<f64>>,
}

/// One needle trial. Reference files store this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attempt {
    Answered {
        text: String,
        ended: bool,
        log_prob: Option<f64>,
    },
    Failed(String),
}

const SPEED_RUNS: usize = 3;
const SPEED_PREFILL_TOKENS: usize = 256;
const SPEED_DECODE_TOKENS: usize = 24;

/// Repeats a run that gives tokens a second for prefill and for decoding.
fn repeated_speed(mut run: impl FnMut() -> Result<(f64, f64)>) -> Result<Speed> {
    let (prefill, decode): (Vec<_>, Vec<_>) =
        (0..SPEED_RUNS).map(|_| run()).collect::<Result<_>>()?;
    Ok(Speed {
        runs: SPEED_RUNS,
        prefill_tokens_per_s: Mean::of(prefill).multiplicative(),
        decode_tokens_per_s: Mean::of(decode).multiplicative(),
    })
}
