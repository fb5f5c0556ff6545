//! The reference as one Slurm job and the cells as job arrays, over a cache folder that all nodes share.

mod commands;
mod scripts;

use super::Failure;
use super::transcript::Transcript;
use crate::failure::{Broke, OrBroke};
use crate::run::environment;
use crate::run::job::MeasureJob;
use crate::wording::count;
use crate::{interrupt, notice};
use anyhow::{Result, bail};
use commands::ArrayId;
use indicatif::ProgressBar;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

/// Slurm's default limit on an array.
const ARRAY_SIZE: usize = 1000;
const ENDED: &[&str] = &[
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
];
/// A busy controller drops some queries, and the user's other jobs may hold all the places for a while.
const PATIENCE: Duration = Duration::from_secs(300);
/// NFS hides a new file from other machines for up to 60 s.
const FILE_DELAY: Duration = Duration::from_secs(75);

/// What among sbatch's arguments and variables stands for the device in the store key.
pub fn device_choice(arguments: &[String]) -> Vec<String> {
    // A rerun with more time or memory must find what the run before it finished.
    let chooses_none = crate::pattern!(
        r"^--(time|time-min|mem|mem-per-[cg]pu|account|qos|nice|begin|hold|requeue|no-requeue|comment|job-name|mail-\w+|export)(=|$)"
    );
    let variables = [
        "SBATCH_PARTITION",
        "SBATCH_GRES",
        "SBATCH_GPUS",
        "SBATCH_CONSTRAINT",
        "SBATCH_CLUSTERS",
        "SLURM_CLUSTERS",
    ];
    let mut choice = arguments.to_vec();
    choice.retain(|argument| !chooses_none.is_match(argument));
    choice.extend(environment::assignments(&variables));
    // Results from a cluster are never taken for this machine's.
    choice.push("slurm".into());
    choice
}

/// The first `reference_jobs` jobs are the reference's, which all others wait for.
pub fn run(
    jobs: &[MeasureJob],
    reference_jobs: usize,
    folder: &Path,
    arguments: &[String],
    bar: &ProgressBar,
) -> Result<Vec<Option<Failure>>> {
    crate::disk::let_outlive_owner(folder)?;

    for (index, job) in jobs.iter().enumerate() {
        // A log of an earlier look would be taken for this task's.
        let _ = std::fs::remove_file(scripts::log_path(folder, index));
        scripts::write(folder, index, job)?;
    }
    let mut queue = Queue {
        jobs,
        reference_jobs,
        folder,
        arguments,
        bar,
        arrays: Vec::new(),
        submitted: 0,
        states: HashMap::new(),
        refused_since: None,
    };
    queue.work_through()?;
    Ok((0..jobs.len())
        .map(|index| queue.failure_of(index))
        .collect())
}

/// An array that was submitted, with the jobs that its tasks stand for.
struct Array {
    id: ArrayId,
    jobs: Range<usize>,
    submitted_at: Instant,
    was_listed: bool,
    /// When it was first found to have no task that runs or waits.
    left_queue: Option<Instant>,
    /// Whether all that it wrote can be seen from here, or never will be.
    is_settled: bool,
}

/// The jobs on their way through Slurm. Whatever is still in its queue is cancelled when this is dropped.
struct Queue<'a> {
    jobs: &'a [MeasureJob],
    reference_jobs: usize,
    folder: &'a Path,
    arguments: &'a [String],
    bar: &'a ProgressBar,
    arrays: Vec<Array>,
    /// How many jobs, from the first on.
    submitted: usize,
    /// The last state that was seen of each job.
    states: HashMap<usize, String>,
    refused_since: Option<Instant>,
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        let unfinished = self.arrays.iter().filter(|array| !array.is_settled);
        unfinished.for_each(|array| commands::cancel(&array.id));
    }
}

impl Queue<'_> {
    fn work_through(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut answered = Instant::now();
        loop {
            let has_more = self.submitted < self.jobs.len() && !self.has_reference_failed();
            if has_more {
                self.submit_what_fits()?;
            } else if self.arrays.iter().all(|array| array.is_settled) {
                return Ok(());
            }
            // Short jobs end quickly, and long ones do not load the controller.
            pause(
                (started.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(15)),
            )?;
            match self.refresh() {
                Ok(()) => answered = Instant::now(),
                Err(error) if error.is::<Broke>() || answered.elapsed() > PATIENCE => {
                    return Err(error).or_broke();
                }
                Err(_) => {}
            }
            self.show_progress();
        }
    }

    fn is_done(&self, index: usize) -> bool {
        let job = &self.jobs[index];
        job.measurements
            .iter()
            .all(|measurement| job.store.seems_to_have(&measurement.key))
    }

    fn has_reference_failed(&self) -> bool {
        let mut of_reference = self
            .arrays
            .iter()
            .filter(|array| array.jobs.start < self.reference_jobs);
        of_reference
            .any(|array| array.is_settled && !array.jobs.clone().all(|index| self.is_done(index)))
    }

    /// Each task counts against a user's limit on submitted jobs, so an array that is refused is halved.
    fn submit_what_fits(&mut self) -> Result<()> {
        let mut most = ARRAY_SIZE;
        while self.submitted < self.jobs.len() {
            let is_reference = self.submitted < self.reference_jobs;
            let end = if is_reference {
                self.reference_jobs
            } else {
                self.jobs.len()
            };
            let range = self.submitted..end.min(self.submitted + most);
            let Some(dependency) = self.dependency() else {
                return Ok(());
            };
            match commands::submit(&self.sbatch_arguments(&range, dependency)) {
                Ok(id) => self.note_submitted(id, range),
                Err(error) if !commands::is_over_limit(&error) => return Err(error),
                Err(_) if range.len() > 1 => most = range.len() / 2,
                Err(error) => return self.wait_for_places(error),
            }
        }
        Ok(())
    }

    /// The flags that make cells wait for the reference. `None` while it is unclear how it ended.
    fn dependency(&self) -> Option<Vec<String>> {
        if self.submitted < self.reference_jobs {
            return Some(Vec::new());
        }
        let of_reference = self
            .arrays
            .iter()
            .filter(|array| array.jobs.start < self.reference_jobs);
        match of_reference
            .filter(|array| array.left_queue.is_none())
            .collect::<Vec<_>>()[..]
        {
            [only] => Some(only.id.as_dependency()),
            [] if (0..self.reference_jobs).all(|index| self.is_done(index)) => Some(Vec::new()),
            _ => None,
        }
    }

    fn sbatch_arguments(&self, range: &Range<usize>, dependency: Vec<String>) -> Vec<String> {
        let mut words = vec![
            "--parsable".into(),
            "--output=/dev/null".into(),
            format!("--cpus-per-task={}", self.jobs[range.start].threads),
            format!("--array=0-{}", range.len() - 1),
            format!(
                "--job-name=refract-{}",
                if range.start < self.reference_jobs {
                    "reference"
                } else {
                    "cells"
                }
            ),
        ];
        words.extend(self.arguments.iter().cloned());
        words.extend(dependency);
        words.push(scripts::wrap_flag(self.folder, range.start));
        words
    }

    fn note_submitted(&mut self, id: ArrayId, jobs: Range<usize>) {
        let what = if jobs.start < self.reference_jobs {
            "the reference".into()
        } else {
            count(jobs.len(), "task")
        };
        self.bar
            .suspend(|| notice::note(format!("submitted Slurm job {}: {what}", id.number)));
        self.submitted = jobs.end;
        self.refused_since = None;
        self.arrays.push(Array {
            id,
            jobs,
            submitted_at: Instant::now(),
            was_listed: false,
            left_queue: None,
            is_settled: false,
        });
    }

    /// Our own jobs will free places. With none of them in the queue, nothing may.
    fn wait_for_places(&mut self, refusal: anyhow::Error) -> Result<()> {
        if self.refused_since.is_none() {
            self.bar.suspend(|| {
                notice::note(
                    "Slurm takes no more jobs for now; the rest follow as places come free",
                )
            });
        }
        if self.refused_since.is_none()
            || self.arrays.iter().any(|array| array.left_queue.is_none())
        {
            self.refused_since = Some(Instant::now());
        }
        let has_waited = self
            .refused_since
            .is_some_and(|since| since.elapsed() > PATIENCE);
        if has_waited {
            Err(refusal).or_broke()
        } else {
            Ok(())
        }
    }

    fn refresh(&mut self) -> Result<()> {
        for number in 0..self.arrays.len() {
            if !self.arrays[number].is_settled {
                self.refresh_array(number)?;
            }
        }
        Ok(())
    }

    fn refresh_array(&mut self, number: usize) -> Result<()> {
        let listed = commands::task_states(&self.arrays[number].id)?;
        let jobs = self.arrays[number].jobs.clone();
        let is_active = listed
            .values()
            .any(|state| !ENDED.contains(&state.as_str()));
        for (task, index) in jobs.clone().enumerate() {
            match listed.get(&task) {
                Some(state) => drop(self.states.insert(index, state.clone())),
                // Slurm drops a waiting task of an array as soon as it is cancelled.
                None if !listed.is_empty()
                    && self
                        .states
                        .get(&index)
                        .is_none_or(|state| state == "PENDING") =>
                {
                    self.states.insert(index, "DROPPED".into());
                }
                None => {}
            }
        }
        let are_files_in = jobs.clone().all(|index| self.has_left_its_files(index));
        let array = &mut self.arrays[number];
        array.was_listed |= !listed.is_empty();
        if is_active {
            array.left_queue = None;
            return Ok(());
        }
        // An empty listing alone proves nothing: the jobs may be queued where squeue does not look.
        if !array.was_listed && !are_files_in {
            if array.submitted_at.elapsed() > PATIENCE {
                bail!(Broke(format!(
                    "squeue does not list Slurm job {}, and it has left no result; check that `squeue --jobs` finds your jobs",
                    array.id.number
                )));
            }
            return Ok(());
        }
        let left_queue = array.left_queue.get_or_insert(Instant::now());
        array.is_settled = are_files_in || left_queue.elapsed() > FILE_DELAY;
        Ok(())
    }

    /// Whether there is nothing more to wait for from a task that has left the queue.
    fn has_left_its_files(&self, index: usize) -> bool {
        match self.states.get(&index).map(String::as_str) {
            _ if self.is_done(index) => true,
            Some("FAILED") => scripts::log_path(self.folder, index).exists(),
            Some("COMPLETED") => false,
            Some(state) if state == "DROPPED" || ENDED.contains(&state) => true,
            _ => self.transcript(index).has_given_reason(),
        }
    }

    fn show_progress(&self) {
        let count_of = |wanted: &str| {
            self.states
                .values()
                .filter(|state| *state == wanted)
                .count()
        };
        let waiting = count_of("PENDING") + self.jobs.len() - self.submitted;
        self.bar.set_message(format!(
            "Slurm: {} running, {waiting} waiting",
            count_of("RUNNING")
        ));
        if !self.bar.is_hidden() {
            let stored = self.jobs.iter().flat_map(|job| {
                job.measurements
                    .iter()
                    .filter(|measurement| job.store.seems_to_have(&measurement.key))
            });
            self.bar
                .set_position(stored.map(|measurement| measurement.cost).sum());
        }
    }

    fn transcript(&self, index: usize) -> Transcript {
        let log = std::fs::read(scripts::log_path(self.folder, index)).unwrap_or_default();
        let mut transcript = Transcript::default();
        for line in String::from_utf8_lossy(&log).lines() {
            transcript.read(line);
        }
        transcript
    }

    fn failure_of(&self, index: usize) -> Option<Failure> {
        let job = &self.jobs[index];
        if job
            .measurements
            .iter()
            .all(|measurement| job.store.has(&measurement.key))
        {
            return None;
        }
        let ending = match self.states.get(&index).map(String::as_str) {
            None | Some("PENDING" | "DROPPED") => {
                "its Slurm task was cancelled, or is no longer known; the same command submits only what is missing".into()
            }
            Some("COMPLETED" | "FAILED") if !scripts::log_path(self.folder, index).exists() => {
                "its Slurm task left no result; check that all nodes share the cache folder".into()
            }
            Some(state) => format!("its Slurm task ended as {state}; the same command submits only what is missing"),
        };
        let mut failure = self.transcript(index).into_failure(&ending);
        // Slurm stops a task with a signal, which the worker reports as an interruption.
        if failure.reason.starts_with("interrupted") {
            failure.reason = ending;
        }
        Some(failure)
    }
}

fn pause(time: Duration) -> Result<()> {
    let until = Instant::now() + time;
    while Instant::now() < until {
        interrupt::check()?;
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
