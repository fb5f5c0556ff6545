//! Where workers run: on this machine, or on a Slurm cluster.

mod crew;
pub(super) mod local;
mod slurm;
mod transcript;

pub use crew::Crew;
pub use transcript::{Ending, Failure};

use super::environment;
use super::job::{ForecastJob, Job, MeasureJob, Message};
use crate::failure::OrBroke;
use crate::{llama, notice};
use anyhow::Result;
use indicatif::ProgressBar;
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
        crew: &mut Crew,
        folder: &Path,
    ) -> Result<Vec<Option<Failure>>> {
        let Some(first) = jobs.first() else {
            return Ok(Vec::new());
        };
        let bar = notice::work_bar(&first.title, jobs.iter().map(MeasureJob::cost).sum());
        match self {
            Self::Slurm(arguments) => slurm::run(jobs, reference_jobs, folder, arguments, &bar),
            Self::Local => {
                reference_first(jobs, reference_jobs, |jobs| crew.run(jobs, folder, &bar))
            }
            #[cfg(test)]
            Self::InProcess => reference_first(jobs, reference_jobs, |jobs| {
                let measure = |job| {
                    in_process(folder, |workload, send| {
                        super::worker::measure(job, workload, &Default::default(), send)
                    })
                };
                jobs.iter().map(measure).collect()
            }),
        }
    }

    /// Runs on this machine even for a cluster, since it takes moments. Moves the bar for each
    /// side.
    pub(super) fn forecast(
        &self,
        job: ForecastJob,
        folder: &Path,
        bar: &ProgressBar,
    ) -> Result<Option<Failure>> {
        #[cfg(test)]
        if *self == Self::InProcess {
            return in_process(folder, |workload, send| {
                super::forecast::carry_out(&job, workload, send)
            });
        }
        let show = |message: &Message| {
            if let Message::Starting(_) = message {
                bar.inc(1);
            }
        };
        local::run(&Job::Forecast(job), &folder.join("forecast.json"), show).or_broke()
    }

    /// Whether its workers have this machine's memory.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self, Self::Slurm(_))
    }
}

fn reference_first(
    jobs: &[MeasureJob],
    reference_jobs: usize,
    mut run: impl FnMut(&[MeasureJob]) -> Result<Vec<Option<Failure>>>,
) -> Result<Vec<Option<Failure>>> {
    let (of_reference, others) = jobs.split_at(reference_jobs);
    let mut failures = run(of_reference)?;
    if failures.iter().all(Option::is_none) {
        failures.extend(run(others)?);
    }
    Ok(failures)
}

#[cfg(test)]
fn in_process(
    folder: &Path,
    work: impl FnOnce(&super::job::Workload, &dyn Fn(Message)) -> Result<()>,
) -> Result<Option<Failure>> {
    use super::{job::Workload, worker};

    let transcript = std::cell::RefCell::new(transcript::Transcript::default());
    let receive = |message| transcript.borrow_mut().note(&message);
    let Err(error) = work(&Workload::read_from(folder)?, &receive) else {
        return Ok(None);
    };
    let mut transcript = transcript.into_inner();
    transcript.note(&worker::message_of(&error));
    Ok(Some(transcript.into_failure("it ended")))
}

/// The variables that a job's worker is given, beyond those that it inherits.
fn variables_of(job: &Job, seat: usize) -> BTreeMap<String, String> {
    let mut variables = match job {
        Job::Measure(job) => job.variant.environment(seat),
        Job::Fit(job) => job.sides[0].environment(seat),
        Job::Forecast(job) => job.sides[0].variant.environment(seat),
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
