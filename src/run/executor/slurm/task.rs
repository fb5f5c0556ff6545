//! One job as a Slurm task: its state, what it has left on disk, and why it failed.

use super::scripts;
use crate::run::executor::Failure;
use crate::run::executor::transcript::Transcript;
use crate::run::job::{MeasureJob, Measurement};
use anyhow::Result;
use std::path::{Path, PathBuf};

const PENDING: &str = "PENDING";
const RUNNING: &str = "RUNNING";
const COMPLETED: &str = "COMPLETED";
const FAILED: &str = "FAILED";
const CANCELLED: &str = "CANCELLED";
/// Not a state of Slurm's: the task vanished from its array before it was seen to start.
const DROPPED: &str = "DROPPED";

/// Slurm's states of a task that neither waits nor runs.
pub const ENDED: [&str; 9] = [
    COMPLETED,
    FAILED,
    CANCELLED,
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
];

/// A job, and what is known of its task.
pub struct Task<'a> {
    pub job: &'a MeasureJob,
    log_path: PathBuf,
    /// The last state that was seen, as squeue spells it.
    state: Option<String>,
}

impl<'a> Task<'a> {
    /// Writes the files from which a node runs the job with this index.
    pub fn prepare(job: &'a MeasureJob, folder: &Path, index: usize) -> Result<Self> {
        let log_path = scripts::log_path(folder, index);
        // A log of an earlier look would be taken for this task's.
        let _ = std::fs::remove_file(&log_path);
        scripts::write(folder, index, job)?;
        Ok(Self {
            job,
            log_path,
            state: None,
        })
    }

    /// Notes the state in which squeue lists it.
    pub fn note_state(&mut self, state: &str) {
        self.state = Some(state.into());
    }

    /// Notes that squeue lists its array without it. Slurm drops a waiting task of an array as soon
    /// as it is cancelled.
    pub fn note_unlisted(&mut self) {
        if self.state.is_none() || self.is_pending() {
            self.note_state(DROPPED);
        }
    }

    pub fn is_pending(&self) -> bool {
        self.state.as_deref() == Some(PENDING)
    }

    pub fn is_running(&self) -> bool {
        self.state.as_deref() == Some(RUNNING)
    }

    /// Whether all its results are in the store, without reading them for damage.
    pub fn seems_done(&self) -> bool {
        let mut measurements = self.job.measurements.iter();
        measurements.all(|measurement| self.seems_stored(measurement))
    }

    /// The cost of those of its measurements that are in the store.
    pub fn finished_cost(&self) -> u64 {
        let measurements = self.job.measurements.iter();
        measurements
            .filter(|measurement| self.seems_stored(measurement))
            .map(|measurement| measurement.cost)
            .sum()
    }

    fn seems_stored(&self, measurement: &Measurement) -> bool {
        self.job.store.seems_to_have(&measurement.key)
    }

    /// Whether there is nothing more to wait for from a task that has left the queue.
    pub fn has_left_its_files(&self) -> bool {
        if self.seems_done() {
            return true;
        }
        match self.state.as_deref() {
            Some(FAILED) => self.log_path.exists(),
            // Its results cannot be seen from here yet.
            Some(COMPLETED) => false,
            Some(state) if state == DROPPED || ENDED.contains(&state) => true,
            _ => self.transcript().has_given_reason(),
        }
    }

    /// Why some of its results are missing or damaged. `None` if none is.
    pub fn failure(&self) -> Option<Failure> {
        let is_stored = |measurement: &Measurement| self.job.store.has(&measurement.key);
        if self.job.measurements.iter().all(is_stored) {
            return None;
        }
        let ending = self.ending_in_words();
        let mut failure = self.transcript().into_failure(&ending);
        // Slurm stops a task with a signal, which the worker reports as an interruption.
        if failure.reason.starts_with("interrupted") {
            failure.reason = ending;
        }
        // Whoever cancelled it does not want its other axes submitted again.
        if self.state.as_deref() == Some(CANCELLED) {
            failure.measurement = None;
        }
        Some(failure)
    }

    /// How a task that failed came to its end, and what to do about it.
    fn ending_in_words(&self) -> String {
        let remedy = "the same command submits only what is missing";
        match self.state.as_deref() {
            None | Some(PENDING | DROPPED) => {
                format!("its Slurm task was cancelled, or is no longer known; {remedy}")
            }
            Some(COMPLETED | FAILED) if !self.log_path.exists() => {
                "its Slurm task left no result; check that all nodes share the cache folder".into()
            }
            Some(state) => format!("its Slurm task ended as {state}; {remedy}"),
        }
    }

    /// What its worker has written to its log.
    fn transcript(&self) -> Transcript {
        let log = std::fs::read(&self.log_path).unwrap_or_default();
        let mut transcript = Transcript::default();
        for line in String::from_utf8_lossy(&log).lines() {
            transcript.read(line);
        }
        transcript
    }
}
