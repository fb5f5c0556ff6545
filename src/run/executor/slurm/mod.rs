//! Runs the reference as one Slurm job and the cells as job arrays, over a cache folder that all
//! nodes share.

mod array;
mod commands;
mod queue;
mod scripts;
mod submitting;
mod task;

use super::Failure;
use crate::run::environment;
use crate::run::job::MeasureJob;
use anyhow::Result;
use indicatif::ProgressBar;
use queue::Queue;
use std::path::Path;
use std::time::Duration;
use task::Task;

/// How long trouble with Slurm may last before the run gives up. A busy controller drops some
/// queries, and the user's other jobs may hold all the places for a while.
const PATIENCE: Duration = Duration::from_secs(300);

/// Matches the flags of sbatch that have no say in which device a job gets.
const FLAGS_THAT_CHOOSE_NO_DEVICE: &str = concat!(
    "^--(time|time-min|mem|mem-per-[cg]pu|account|qos|nice|begin|hold|requeue|no-requeue|",
    r"comment|job-name|mail-\w+|export)(=|$)"
);

const VARIABLES_THAT_CHOOSE_A_DEVICE: [&str; 6] = [
    "SBATCH_PARTITION",
    "SBATCH_GRES",
    "SBATCH_GPUS",
    "SBATCH_CONSTRAINT",
    "SBATCH_CLUSTERS",
    "SLURM_CLUSTERS",
];

/// Those of sbatch's arguments and variables that stand for the device in the store key.
pub fn device_choice(arguments: &[String]) -> Vec<String> {
    // A rerun with more time or memory must find what the run before it finished.
    let chooses_no_device = crate::pattern!(FLAGS_THAT_CHOOSE_NO_DEVICE);
    let mut choice = arguments.to_vec();
    choice.retain(|argument| !chooses_no_device.is_match(argument));
    choice.extend(environment::assignments(&VARIABLES_THAT_CHOOSE_A_DEVICE));
    // Results from a cluster are never taken for this machine's.
    choice.push("slurm".into());
    choice
}

/// Submits the jobs, waits until they have all ended, and gives each one's failure, if it had one.
///
/// The first `reference_jobs` jobs are the reference's, which all others wait for.
pub fn run(
    jobs: &[MeasureJob],
    reference_jobs: usize,
    folder: &Path,
    arguments: &[String],
    bar: &ProgressBar,
) -> Result<Vec<Option<Failure>>> {
    crate::disk::let_outlive_owner(folder)?;

    let mut tasks = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        tasks.push(Task::prepare(job, folder, index)?);
    }
    let mut queue = Queue {
        tasks,
        reference_tasks: reference_jobs,
        folder,
        user_arguments: arguments,
        bar,
        arrays: Vec::new(),
        refused_since: None,
    };
    queue.work_through()?;
    Ok(queue.tasks.iter().map(Task::failure).collect())
}
