//! What a worker is given, and what it says back.

use super::offloading::FitJob;
use super::resolver::ResolvedVariant;
use super::store::Store;
use crate::axis::{Experiment, Inputs, Settings};
use crate::backend::{Batching, Content, Demand, Server};
use crate::disk::pinned::PinnedFile;
use crate::failure::{Broke, SavedError};
use crate::spec::Variant;
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

/// Beside the job files, which all share it.
const WORKLOAD_FILE: &str = "workload.json";
/// Starts each line of a worker's output that is a message.
const MESSAGE_MARK: &str = "@refract ";

/// What a worker does before it reports back. After [`Job::Measure`] it may be given another.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Tokenize(Box<TokenizeJob>),
    Fit(Box<FitJob>),
    Forecast(ForecastJob),
    Measure(Box<MeasureJob>),
    /// Only shows whether llama.cpp survives this model's header.
    TryLoading {
        model: PathBuf,
        variant: Box<Variant>,
    },
}

impl Job {
    pub fn write(&self, file: &Path) -> Result<()> {
        hand_over(self, file)
    }

    pub fn read(file: &Path) -> Result<Self> {
        read_handed_over(file)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TokenizeJob {
    pub model: PathBuf,
    pub shards: Vec<PinnedFile>,
    pub inputs: Inputs,
    pub settings: Settings,
    pub store: Store,
    /// Of its result.
    pub key: String,
    /// Of the corpus's census, which runs with another number of chunks share.
    pub census_key: String,
}

/// Sides whose memory is to be worked out. They share an environment.
#[derive(Serialize, Deserialize)]
pub struct ForecastJob {
    pub sides: Vec<ToForecast>,
    pub store: Store,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToForecast {
    /// Of the result.
    pub key: String,
    pub variant: ResolvedVariant,
    pub is_reference: bool,
}

/// Measurements of one variant.
#[derive(Clone, Serialize, Deserialize)]
pub struct MeasureJob {
    /// What its progress bar says.
    pub title: String,
    pub variant: ResolvedVariant,
    /// What probing found, if it is a server.
    pub server: Option<Server>,
    pub threads: usize,
    pub store: Store,
    pub measurements: Vec<Measurement>,
}

impl MeasureJob {
    /// Whether the header of its weights is all that it needs of them.
    pub fn needs_only_outline(&self) -> bool {
        matches!(&self.measurements[..], [only] if only.operation == Operation::DescribeOutline)
    }

    /// As [`ResolvedVariant::loading_key`]. An outline is another file than the weights.
    pub fn loading_key(&self) -> Option<String> {
        let key = self.variant.loading_key()?;
        Some(format!("{key} {}", self.needs_only_outline()))
    }

    pub fn has_timing(&self) -> bool {
        self.measurements
            .iter()
            .any(|measurement| measurement.operation == Operation::Speed)
    }

    pub fn cost(&self) -> u64 {
        self.measurements
            .iter()
            .map(|measurement| measurement.cost)
            .sum()
    }
}

/// What gives one entry of the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub key: String,
    pub operation: Operation,
    /// Roughly in tokens, for progress bars.
    pub cost: u64,
}

/// Portions are named by their places in the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Describe,
    /// Describes weights that are not here, from the header that they will have.
    DescribeOutline,
    Speed,
    Record {
        portion: usize,
    },
    Compare {
        portion: usize,
        /// The key of what the reference recorded.
        reference: String,
        batching: Batching,
    },
    Answer {
        portion: usize,
    },
    Sample {
        portion: usize,
    },
    Rescore {
        portion: usize,
        /// The key of what was sampled.
        samples: String,
    },
}

impl Operation {
    pub fn portion(&self) -> Option<usize> {
        match self {
            Self::Describe | Self::DescribeOutline | Self::Speed => None,
            Self::Record { portion }
            | Self::Compare { portion, .. }
            | Self::Answer { portion }
            | Self::Sample { portion }
            | Self::Rescore { portion, .. } => Some(*portion),
        }
    }
}

/// What all measuring jobs of a run share.
#[derive(Serialize, Deserialize)]
pub struct Workload<'a> {
    pub settings: Settings,
    pub portions: Vec<SharedPortion<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct SharedPortion<'a> {
    pub in_words: String,
    pub content: Cow<'a, Content>,
}

impl<'a> Workload<'a> {
    pub fn of(experiment: &'a Experiment) -> Self {
        let portions = experiment.portions().iter().map(|portion| SharedPortion {
            in_words: portion.in_words.clone(),
            content: Cow::Borrowed(&portion.content),
        });
        Self {
            settings: experiment.settings.clone(),
            portions: portions.collect(),
        }
    }

    pub fn write_into(&self, folder: &Path) -> Result<()> {
        hand_over(self, &folder.join(WORKLOAD_FILE))
    }

    pub fn read_from(folder: &Path) -> Result<Self> {
        read_handed_over(&folder.join(WORKLOAD_FILE))
    }

    pub fn demand(&self) -> Demand<'_> {
        Demand {
            at_ctx: self.settings.at_ctx,
            chunk_ctx: self.settings.ctx,
            contents: self
                .portions
                .iter()
                .map(|portion| &*portion.content)
                .collect(),
        }
    }
}

fn hand_over(value: &impl Serialize, path: &Path) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        serde_json::to_writer(&mut out, value)?;
        out.flush()
    };
    write().with_context(|| {
        format!(
            "cannot write {}; free some disk space and run the command again",
            path.display()
        )
    })
}

fn read_handed_over<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = File::open(path).with_context(|| {
        Broke(format!(
            "{} vanished during the run; run the command again",
            path.display()
        ))
    })?;
    Ok(serde_json::from_reader(BufReader::new(file))?)
}

/// One line of a worker's output. All other lines are its log.
#[derive(Clone, Serialize, Deserialize)]
pub enum Message {
    /// The cost of the job's measurements that are done.
    Progress(u64),
    Doing(String),
    /// The place in the job of the measurement that it starts on.
    Starting(usize),
    /// It has loaded a model's weights.
    Loaded,
    /// It has finished a job of measurements, and waits for the next.
    Done,
    Failed {
        error: SavedError,
        unsupported: bool,
    },
}

impl Message {
    pub fn send(self) {
        // llama.cpp's log may have left a line open.
        let line = format!("\n{MESSAGE_MARK}{}\n", serde_json::json!(self));
        // If the parent is gone, nobody needs the message.
        let _ = std::io::stdout().write_all(line.as_bytes());
    }

    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.strip_prefix(MESSAGE_MARK)?).ok()
    }
}
