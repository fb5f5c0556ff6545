//! What a worker is given, and what it says back.

use super::plan::Subject;
use super::store::Store;
use super::workload::Slot;
use crate::axis::Inputs;
use crate::disk::pinned::PinnedFile;
use crate::failure::Described;
use crate::spec::Variant;
use crate::spec::settings::Settings;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Beside the job files, which all share it.
pub const WORKLOAD_FILE: &str = "workload.json";
const MARK: &str = "@refract ";

#[derive(Serialize, Deserialize)]
pub enum Job {
    Prepare(Box<Prepare>),
    Measure(Box<Measure>),
    /// Only shows whether llama.cpp survives this model's header.
    TryLoading {
        model: PathBuf,
        variant: Box<Variant>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Prepare {
    pub model: PathBuf,
    pub shards: Vec<PinnedFile>,
    pub inputs: Inputs,
    pub settings: Settings,
    pub store: Store,
    pub key: String,
    /// Of the corpus's census, which runs with another number of chunks share.
    pub census_key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Measure {
    pub title: String,
    pub subject: Subject,
    pub store: Store,
    pub tasks: Vec<Task>,
}

impl Measure {
    pub fn cost(&self) -> u64 {
        self.tasks.iter().map(|task| task.cost).sum()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub key: String,
    pub work: Work,
    pub cost: u64,
}

/// Reference files store `Keep` and `Answer`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Describe,
    Speed,
    /// As the reference.
    Keep(Slot),
    Compare {
        slot: Slot,
        reference: String,
        in_one_piece: bool,
    },
    /// Freely, with nothing to compare with.
    Answer(Slot),
}

impl Work {
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Describe | Self::Speed => None,
            Self::Keep(slot) | Self::Compare { slot, .. } | Self::Answer(slot) => Some(*slot),
        }
    }
}

/// One line of a worker's output. All other lines are its log.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The cost of the job's tasks that are done.
    Progress(u64),
    Doing(String),
    Failed {
        error: Described,
        unsupported: bool,
    },
}

impl Message {
    pub fn send(&self) {
        use std::io::Write;
        // llama.cpp's log may have left a line open. If the parent is gone, nobody needs the message.
        let _ = std::io::stdout()
            .write_all(format!("\n{MARK}{}\n", serde_json::json!(self)).as_bytes());
    }

    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.strip_prefix(MARK)?).ok()
    }
}
