//! The reference as one Slurm job and the cells as a job array, over a cache folder that all nodes share.

use super::executor::{Failure, Transcript, variables, without_overrides};
use super::job::{Job, Measure};
use crate::failure::OrBroke;
use crate::wording::{command_line, last_lines};
use crate::{interrupt, notice};
use anyhow::{Context, Result, ensure};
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
/// A busy controller drops some queries.
const PATIENCE: Duration = Duration::from_secs(300);

/// Arrays by job id, with the jobs that their tasks stand for. They are cancelled when this is dropped.
#[derive(Default)]
struct Submitted(Vec<(String, Range<usize>)>);

impl Drop for Submitted {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let _ = ask("scancel", &self.0.iter().map(|(id, _)| id.clone()).collect::<Vec<_>>());
        }
    }
}

/// A rerun with more time or memory must find what the run before it finished.
pub fn may_choose_device(argument: &str) -> bool {
    !crate::pattern!(r"^--(time|time-min|mem|mem-per-[cg]pu|account|qos|nice|begin|hold|requeue|no-requeue|comment|job-name|mail-\w+)(=|$)").is_match(argument)
}

fn ask(program: &str, arguments: &[String]) -> Result<String> {
    let said = without_overrides(program).args(arguments).output().with_context(|| {
        format!("cannot run {program}; run on a Slurm login node, or drop --executor slurm")
    })?;
    ensure!(
        said.status.success(),
        "{program} failed: {}",
        last_lines(&String::from_utf8_lossy(&said.stderr), 3)
    );
    Ok(String::from_utf8_lossy(&said.stdout).trim().into())
}

pub fn run(
    jobs: &[Measure],
    leading: usize,
    folder: &Path,
    arguments: &[String],
    bar: &ProgressBar,
) -> Result<Vec<Option<Failure>>> {
    crate::disk::let_outlive_owner(folder)?;
    let program = std::env::current_exe()?;
    let threads = serde_json::from_slice::<super::workload::Workload>(&std::fs::read(
        folder.join(super::job::WORKLOAD_FILE),
    )?)?
    .settings
    .threads;
    for (index, job) in jobs.iter().enumerate() {
        let (job, file) = (Job::Measure(Box::new(job.clone())), folder.join(format!("{index}.json")));
        std::fs::write(&file, serde_json::to_vec(&job)?)?;
        let settings = variables(&job).into_iter().map(|(name, value)| format!("{name}={value}"));
        let worker =
            [&*program.to_string_lossy(), "worker", "--detached", &file.to_string_lossy()].map(String::from);
        let log = command_line([file.with_extension("log").to_string_lossy()]);
        std::fs::write(
            file.with_extension("sh"),
            format!("exec env {} >{log} 2>&1\n", command_line(settings.chain(worker))),
        )?;
    }
    let mut submitted = Submitted::default();
    let arrays =
        (leading..jobs.len()).step_by(ARRAY_SIZE).map(|start| start..jobs.len().min(start + ARRAY_SIZE));
    for range in (leading > 0).then_some(0..leading).into_iter().chain(arrays) {
        let is_reference = range.start < leading;
        let mut words = vec![
            "--parsable".into(),
            "--output=/dev/null".into(),
            format!("--cpus-per-task={threads}"),
            format!("--array=0-{}", range.len() - 1),
            format!("--job-name=refract-{}", if is_reference { "reference" } else { "cells" }),
        ];
        if !is_reference && leading > 0 {
            words.extend([
                format!("--dependency=afterok:{}", submitted.0[0].0),
                "--kill-on-invalid-dep=yes".into(),
            ]);
        }
        words.extend(arguments.iter().cloned());
        words.push(format!(
            "--wrap=exec sh {}/$((SLURM_ARRAY_TASK_ID + {})).sh",
            command_line([folder.to_string_lossy()]),
            range.start
        ));
        let id = ask("sbatch", &words)?.split(';').next().unwrap_or("").to_string();
        bar.suspend(|| {
            notice::note(format!(
                "submitted Slurm job {id}: {}",
                if is_reference {
                    "the reference".into()
                } else {
                    crate::wording::count(range.len(), "task")
                }
            ))
        });
        submitted.0.push((id, range));
    }
    let states = wait(&submitted, jobs, bar).or_broke()?;
    submitted.0.clear();
    Ok(jobs
        .iter()
        .enumerate()
        .map(|(index, job)| {
            let mut transcript = Transcript::default();
            for line in String::from_utf8_lossy(
                &std::fs::read(folder.join(format!("{index}.log"))).unwrap_or_default(),
            )
            .lines()
            {
                transcript.read(line);
            }
            let ending = match states.get(&index).map(String::as_str) {
                // Slurm drops a waiting task of an array as soon as it is cancelled.
None | Some("PENDING") => "its Slurm task was cancelled, or is no longer known; the same command submits only what is missing".into(),
Some("COMPLETED" | "FAILED") if !folder.join(format!("{index}.log")).exists() => {
                    "its Slurm task left no result; check that all nodes share the cache folder".into()
                }
                Some(state) => {
                    format!("its Slurm task ended as {state}; the same command submits only what is missing")
                }
            };
            let mut failure = job
                .tasks
                .iter()
                .any(|task| !job.store.has(&task.key))
                .then(|| transcript.failure(&ending))?;
            // Slurm stops a task with a signal, which the worker reports as an interruption.
            if failure.reason.starts_with("interrupted") {
                failure.reason = ending;
            }
            Some(failure)
        })
        .collect())
}

/// Returns the last state that was seen of each job.
fn wait(submitted: &Submitted, jobs: &[Measure], bar: &ProgressBar) -> Result<HashMap<usize, String>> {
    let ids = submitted.0.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(",");
    let query =
        ["--noheader", "--states=all", "--array", "--format=%F %K %T", "--jobs", &ids].map(String::from);
    let (mut states, started, mut answered) = (HashMap::new(), Instant::now(), Instant::now());
    loop {
        // Short jobs end quickly, and long ones do not load the controller.
        let next = Instant::now()
            + (started.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(15));
        while Instant::now() < next {
            interrupt::check()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        let listing = match ask("squeue", &query) {
            Ok(listing) => listing,
            // Slurm forgets a job some minutes after its end.
            Err(error) if error.to_string().contains("Invalid job id") => String::new(),
            Err(_) if answered.elapsed() < PATIENCE => continue,
            Err(error) => return Err(error),
        };
        answered = Instant::now();
        let (mut active, mut running) = (0, 0);
        for line in listing.lines() {
            let [id, task, state] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            if let (Some((_, range)), Ok(task)) =
                (submitted.0.iter().find(|(known, _)| known == id), task.parse::<usize>())
            {
                states.insert(range.start + task, state.to_string());
            }
            active += usize::from(!ENDED.contains(&state));
            running += usize::from(state == "RUNNING");
        }
        if active == 0 {
            return Ok(states);
        }
        bar.set_message(format!("Slurm: {running} running, {} waiting", active - running));
        if !bar.is_hidden() {
            bar.set_position(
                jobs.iter()
                    .flat_map(|job| job.tasks.iter().filter(|task| job.store.seems_to_have(&task.key)))
                    .map(|task| task.cost)
                    .sum(),
            );
        }
    }
}
