//! What `refract quantize` is asked to do.

use crate::ggml::TensorType;
use crate::spec::Variant;
use crate::weights::output::Destination;
use crate::weights::{calibration, imatrix, preset};
use std::path::PathBuf;

/// What one output is to be.
#[derive(Clone, Debug)]
pub enum Goal {
    /// The best file of at most this many bytes.
    Size(u64),
    /// The best file whose tensors take at most this many bits for each weight.
    Bits(f64),
    /// The best file that is no larger than this stock preset's.
    Like(String),
    /// The smallest file whose mean KLD is surely under this.
    MaxKld(f64),
    /// A preset or a recipe, as it is given.
    Given(preset::Options),
}

impl Goal {
    /// Whether the types are chosen by measuring.
    pub fn is_searched(&self) -> bool {
        !matches!(self, Self::Given(_))
    }
}

/// What gets a probe of its own.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ProbeChoice {
    /// Each tensor where that is quick, and else each layer and each role
    Auto,
    /// Each tensor
    Tensors,
    /// Each layer and each role
    Layers,
}

/// How a tensor's values are chosen, once its type is.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Rounding {
    /// Let later inputs make up for the errors in earlier ones
    Feedback,
    /// As llama-quantize does
    Plain,
}

/// All that is the same for each output.
pub struct Options {
    pub destination: Destination,
    /// The files that the command reads, which no output may replace.
    pub inputs: Vec<PathBuf>,
    /// The most bytes in one shard.
    pub split_bytes: Option<u64>,
    /// Never `None` if a goal is searched.
    pub imatrix: Option<imatrix::Source>,
    /// The text of the probes, and of the check against stock.
    pub calibration: calibration::Options,
    /// The types that the search may use. Empty for all that are worth trying.
    pub types: Vec<TensorType>,
    pub probes: ProbeChoice,
    pub rounding: Rounding,
    /// Where models run.
    pub placed: Variant,
    pub threads: usize,
    /// The main memory that may be taken. `None` for what is free.
    pub run_memory: Option<u64>,
    /// Whether what is measured is neither taken from the cache nor left there.
    pub no_cache: bool,
}

impl Options {
    /// Whether values are rounded with error feedback.
    pub fn has_feedback(&self) -> bool {
        self.rounding == Rounding::Feedback
    }
}
