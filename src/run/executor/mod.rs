//! Where workers run: one after another on this machine, or on a Slurm cluster.

pub(super) mod local;
mod slurm;
mod transcript;

pub use transcript::{Ending, Failure};

use super::environment;
use super::job::{Job, MeasureJob};
use crate::{llama, notice};
use anyhow::Result;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Debug, PartialEq)]
pub enum Executor {
    Local,
    /// With further arguments for sbatch.
    Slurm(Vec<String>),
    /// With no worker process, which a test's own program could not be.
    #[cfg(test)]
    InProcess,
}

impl Executor {
    /// What decides the devices and kernels that its workers get, for the store key.
    pub(super) fn device_choice(&self) -> Result<Vec<String>> {
        if let Self::Slurm(arguments) = self {
            return Ok(slurm::device_choice(arguments));
        }
        let mut choice = llama::cpu_features()?;
        choice.extend(environment::gpu_choice());
        Ok(choice)
    }

    /// Whether the arguments that choose a cluster's nodes speak of a GPU.
    pub(super) fn asks_for_gpu(&self) -> Result<bool> {
        let names_gpu =
            |word: &String| word.to_lowercase().contains("gpu") || word.starts_with("-G");
        Ok(self.device_choice()?.iter().any(names_gpu))
    }

    /// Gives each job's failure, if it had one. `folder` holds the workload, and takes the job
    /// files.
    ///
    /// The first `reference_jobs` are the reference's: if one fails, no later job runs.
    pub(super) fn run(
        &self,
        jobs: &[MeasureJob],
        reference_jobs: usize,
        folder: &Path,
    ) -> Result<Vec<Option<Failure>>> {
        let Some(first) = jobs.first() else {
            return Ok(Vec::new());
        };
        let bar = notice::work_bar(&first.title, jobs.iter().map(MeasureJob::cost).sum());
        match self {
            Self::Slurm(arguments) => slurm::run(jobs, reference_jobs, folder, arguments, &bar),
            Self::Local => in_turn(jobs, reference_jobs, |job| {
                local::measure(job, folder, &bar)
            }),
            #[cfg(test)]
            Self::InProcess => in_turn(jobs, reference_jobs, |job| measure_in_process(job, folder)),
        }
    }
}

fn in_turn(
    jobs: &[MeasureJob],
    reference_jobs: usize,
    run: impl Fn(&MeasureJob) -> Result<Option<Failure>>,
) -> Result<Vec<Option<Failure>>> {
    let mut failures = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let failure = run(job)?;
        let has_reference_failed = index < reference_jobs && failure.is_some();
        failures.push(failure);
        if has_reference_failed {
            break;
        }
    }
    Ok(failures)
}

#[cfg(test)]
fn measure_in_process(job: &MeasureJob, folder: &Path) -> Result<Option<Failure>> {
    use super::{job::Workload, worker};

    let transcript = std::cell::RefCell::new(transcript::Transcript::default());
    let receive = |message| transcript.borrow_mut().note(&message);
    let Err(error) = worker::measure(job, &Workload::read_from(folder)?, &receive) else {
        return Ok(None);
    };
    let mut transcript = transcript.into_inner();
    transcript.note(&worker::message_of(&error));
    Ok(Some(transcript.into_failure("it ended")))
}

/// The variables that a job's worker is given, beyond those that it inherits.
fn variables_of(job: &Job) -> BTreeMap<String, String> {
    let mut variables = match job {
        Job::Measure(job) => job.variant.variant.environment(),
        Job::Fit(job) => job.sides[0].variant.environment(),
        Job::Tokenize(_) | Job::TryLoading { .. } => BTreeMap::new(),
    };
    // Otherwise an abort starts a debugger.
    variables.insert("GGML_NO_BACKTRACE".into(), "1".into());
    variables
}

/// A command that does not inherit the variables which would change what is measured.
fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in environment::dropped() {
        command.env_remove(name);
    }
    command
}
