//! The ways of running a model.
//!
//! A backend has two halves. Its [`Driver`] says what it can do, checks a variant and opens it.
//! What it opens is a [`Backend`], which measures. Nothing outside this folder asks which backend
//! it has.

mod capabilities;
mod choice;
mod content;
mod description;
mod driver;
mod effective;
pub mod endpoint;
mod measured;
#[cfg(test)]
pub mod mock;
pub mod native;
mod peak_memory;
pub mod programs;
mod samples;
mod server;
mod speed;

pub use capabilities::{Capabilities, Detail, Need};
pub use choice::{BackendChoice, BackendOptions};
pub use content::{Content, Group, Stem, Stems};
pub use driver::{Driver, Fact, Hardware, Installation, Launch, Loaded, Occupant, Traffic};
pub use effective::{DeviceMemory, Effective, KvBytes, PagerCounts};
pub use measured::{Answer, ChunkSummary, Continued, Description, Printed};
pub use peak_memory::{Duties, Forecaster, MemoryNeed, PeakMemory};
pub use samples::{Drawn, Listed, Rescored, RescoredStep, Sample};
pub use server::{Engine, Route, Server};
pub use speed::Speed;

use crate::disk::container::{Reader, Writer};
use crate::input::Chunk;
use crate::spec::Variant;
use crate::stats::sketch::{Comparison, Sketch};
use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// About what one position's sketch takes in the store.
const SKETCH_BYTES: u64 = 3400;

/// The backends, by the names that `--backend` and records use.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BackendKind {
    Native,
    Llamacpp,
    /// Only ever that of a spec with `url=`.
    Endpoint,
    #[cfg(test)]
    Mock,
}

impl BackendKind {
    /// The one place that leads from a backend's name to its code.
    pub fn driver(self) -> &'static dyn Driver {
        match self {
            Self::Native => &native::NativeDriver,
            Self::Llamacpp => &programs::ProgramsDriver,
            Self::Endpoint => &endpoint::EndpointDriver,
            #[cfg(test)]
            Self::Mock => &mock::MockDriver,
        }
    }

    /// The backend that a variant's spec names, or else this one.
    pub fn or_that_of(self, variant: &Variant) -> Self {
        if variant.is_served() {
            Self::Endpoint
        } else if variant.source.names_linked_build() {
            Self::Native
        } else if variant.source.names_programs() {
            Self::Llamacpp
        } else {
            self
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Told what share of a measurement is done.
pub type Progress<'a> = &'a mut dyn FnMut(f64);

/// One variant, ready to run. Its methods are whole measurements, since not every backend gives
/// logits.
pub trait Backend {
    /// What really runs, and the memory that it takes.
    fn describe(&mut self, demand: &Demand) -> Result<Description>;

    fn speed(&mut self) -> Result<Speed>;

    /// Told which chunks it is going to be asked for, in case it does better on several at once.
    fn expect(&mut self, _chunks: &[&Chunk]) {}

    /// As the reference: records what later comparisons need.
    fn record_corpus(
        &mut self,
        chunk: &Chunk,
        recorder: &mut Recorder,
        progress: Progress,
    ) -> Result<()>;

    /// Compares its own prediction at each scored position with what the reference recorded.
    fn score_corpus(
        &mut self,
        chunk: &Chunk,
        reference: &Reader,
        progress: Progress,
    ) -> Result<Vec<Comparison>>;

    /// Answers greedily. With a `recorder`, as the reference.
    fn answer(
        &mut self,
        group: &Group,
        recorder: Option<&mut Recorder>,
        progress: Progress,
    ) -> Result<Vec<Answer>>;

    /// Goes along the reference's answers, if it has teacher forcing.
    fn follow(
        &mut self,
        _group: &Group,
        _reference: &Recording,
        _batching: Batching,
        _progress: Progress,
    ) -> Result<Vec<Answer>> {
        bail!("this backend cannot be led along given tokens")
    }

    /// Draws one answer to each prompt at temperature 1, if it has sampling.
    fn sample(&mut self, _group: &Group, _seed: u64, _progress: Progress) -> Result<Vec<Sample>> {
        bail!("this backend cannot draw answers at random")
    }

    /// As the reference: scores what another side drew.
    fn rescore(
        &mut self,
        _group: &Group,
        _samples: &[Sample],
        _progress: Progress,
    ) -> Result<Vec<Rescored>> {
        bail!("this backend cannot score another side's answers; use --reference bin=linked")
    }

    /// Scores each stem's given continuations, if it scores texts, and then writes its own.
    fn continue_stems(&mut self, stems: &Stems, progress: Progress) -> Result<Vec<Continued>>;

    /// What was read within a RAM budget since this was last asked.
    fn take_pager_counts(&mut self) -> Option<PagerCounts> {
        None
    }
}

/// What a run will ask of a backend, all of which a RAM budget must hold.
#[derive(Clone)]
pub struct Demand<'a> {
    /// The context at which memory is reported.
    pub at_ctx: usize,
    /// The most tokens in a chunk.
    pub chunk_ctx: usize,
    pub contents: Vec<&'a Content>,
}

/// How the reference's answers are fed to a model that follows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Batching {
    /// A token at a time, in the reference's very batches.
    AsRecorded,
    /// Each answer at once, which is the floor's other batch shape.
    InOnePiece,
}

/// Where the reference puts what it records, and how.
pub struct Recorder<'a> {
    /// Takes one sketch for each position.
    pub frames: &'a mut Writer,
    /// Whether whole rows of logits are kept.
    pub exact: bool,
    pub seed: u64,
}

/// The reference's answers, and what it gave its [`Recorder`] along them.
pub struct Recording {
    pub answers: Vec<Answer>,
    pub frames: Reader,
}

/// A sketch that the reference recorded, for a candidate with that many tokens.
fn recorded_sketch(frames: &Reader, frame: usize, vocabulary: usize) -> Result<Sketch> {
    let sketch: Sketch = frames.get(frame)?;
    ensure!(
        sketch.fits(vocabulary),
        "the reference was made with another vocabulary; use a candidate of the same model"
    );
    Ok(sketch)
}
