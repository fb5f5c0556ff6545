//! Where workers run: one after another on this machine, or on a Slurm cluster.

use super::job::{Job, Measure, Message};
use super::{environment, slurm};
use crate::disk::digest;
use crate::failure::OrBroke;
use crate::record::Status;
use crate::wording::{last_lines, without_home};
use crate::{interrupt, llama, notice};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

const LOG_LINES: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Executor {
    Local,
    /// With further arguments for sbatch.
    Slurm(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    pub reason: String,
    pub log: Option<String>,
    /// Whether it ended without saying why.
    pub crashed: bool,
}

impl Executor {
    /// For the store key. A cluster's devices are unknown until its jobs run, so entries are stamped too.
    pub fn device(&self) -> Result<String> {
        Ok(match self {
            Self::Local => format!("{} {:?}", llama::hardware()?, llama::cpu_features()?),
            Self::Slurm(arguments) => format!(
                "slurm {:?}",
                Vec::from_iter(arguments.iter().filter(|argument| slurm::may_choose_device(argument)))
            ),
        })
    }

    /// The first `leading` jobs are the reference's: if one fails, no later job runs.
    pub(super) fn run(
        &self,
        jobs: &[Measure],
        leading: usize,
        folder: &Path,
    ) -> Result<Vec<Option<Failure>>> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let bar = notice::work_bar(&jobs[0].title, jobs.iter().map(Measure::cost).sum());
        if let Self::Slurm(arguments) = self {
            return slurm::run(jobs, leading, folder, arguments, &bar);
        }
        let (mut failures, mut done) = (Vec::new(), 0);
        for job in jobs {
            let failure =
                run_here(&Job::Measure(Box::new(job.clone())), &folder.join("job.json"), |message| {
                    match message {
                        Message::Progress(cost) => bar.set_position(done + cost),
                        Message::Doing(what) => {
                            bar.set_message(crate::wording::shortened(&crate::wording::printable(what), 48))
                        }
                        Message::Failed { .. } => {}
                    }
                })
                .or_broke()?;
            done += job.cost();
            failures.push(failure);
            if failures.len() <= leading && failures.iter().any(Option::is_some) {
                break;
            }
        }
        Ok(failures)
    }
}

/// The variables that a job's worker is given, beyond those that it inherits.
pub(super) fn variables(job: &Job) -> BTreeMap<String, String> {
    let mut variables =
        if let Job::Measure(job) = job { job.subject.variant.environment() } else { BTreeMap::new() };
    // Otherwise an abort starts a debugger.
    variables.insert("GGML_NO_BACKTRACE".into(), "1".into());
    variables
}

pub(super) fn without_overrides(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in environment::dropped() {
        command.env_remove(name);
    }
    command
}

pub(super) fn run_here(job: &Job, file: &Path, mut receive: impl FnMut(&Message)) -> Result<Option<Failure>> {
    std::fs::write(file, serde_json::to_vec(job)?).with_context(|| {
        format!("cannot write {}; free some disk space and run the command again", file.display())
    })?;
    let (output, output_end) = std::io::pipe()?;
    let mut command = without_overrides(digest::this_program()?);
    command
        .arg0("refract")
        .arg("worker")
        .arg(file)
        .args(llama::log::echoes().then_some("-v"))
        .envs(variables(job));
    // The worker ends when this process closes its stdin, which even kill -9 does.
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(output_end.try_clone()?)
        .stderr(output_end)
        .process_group(0)
        .spawn()
        .context("cannot start a worker")?;
    drop(command);

    let (sender, lines) = sync_channel(64);
    std::thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let mut transcript = Transcript::default();
    loop {
        match lines.recv_timeout(Duration::from_millis(100)) {
            Ok(line) => transcript.read(&String::from_utf8_lossy(&line)).iter().for_each(&mut receive),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if interrupt::raised() {
            child.stdin.take();
        }
    }
    // Waiting would close stdin first, which the worker would take for an interruption.
    let _stdin = child.stdin.take();
    let status = child.wait()?;
    interrupt::check()?;
    Ok((!status.success()).then(|| transcript.failure(&format!("its worker ended with {status}"))))
}

/// What a worker said.
#[derive(Default)]
pub(super) struct Transcript {
    log: VecDeque<String>,
    failed: Option<(String, bool)>,
}

impl Transcript {
    pub fn read(&mut self, line: &str) -> Option<Message> {
        let message = Message::parse(line);
        if let Some(Message::Failed { reason, unsupported }) = &message {
            self.failed = Some((reason.clone(), *unsupported));
        } else if message.is_none() && !line.trim().is_empty() {
            llama::log::echo(&format!("{line}\n"));
            self.log.push_back(line.into());
            self.log.drain(..self.log.len().saturating_sub(LOG_LINES));
        }
        message
    }

    pub fn failure(self, ending: &str) -> Failure {
        let log = without_home(&last_lines(&Vec::from(self.log).join("\n"), LOG_LINES));
        let crashed = self.failed.is_none();
        let (reason, unsupported) = self.failed.unwrap_or_else(|| {
            (format!("{ending}. {}", last_lines(&log, 1)).trim_end_matches([' ', '.']).into(), false)
        });
        let status = if unsupported { Status::Unsupported } else { Status::Failed };
        Failure {
            status,
            reason: without_home(&reason),
            log: Some(log).filter(|log| !log.is_empty()),
            crashed,
        }
    }
}
