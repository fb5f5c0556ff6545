//! Where workers run: one after another on this machine, or on a Slurm cluster.

use super::job::{Job, Measure, Message};
use super::{environment, slurm};
use crate::disk::digest;
use crate::failure::{Described, OrBroke};
use crate::record::Status;
use crate::wording::{last_lines, without_home};
use crate::{interrupt, llama, notice};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, BufWriter, Write};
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
    pub ending: Ending,
    /// What the worker last said that it was doing.
    pub doing: Option<String>,
}

/// How a worker that failed came to its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It refused its input, and said why.
    Refused,
    /// The machine let it down, and it said how.
    Broke,
    OutOfMemory,
    /// By a signal from outside, which is also how the system ends a process that takes too much memory.
    Killed,
    /// By an abort or a fault of its own.
    Crashed,
}

impl Executor {
    /// For the store key. A cluster's devices are unknown until its jobs run, so entries are stamped too.
    pub fn device(&self) -> Result<String> {
        Ok(match self {
            Self::Local => format!("{} {:?}", llama::hardware()?, llama::cpu_features()?),
            Self::Slurm(arguments) => format!("slurm {:?}", slurm::device_choice(arguments)),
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
            let failure = run_here(
                &Job::Measure(Box::new(job.clone())),
                &folder.join("job.json"),
                |message| match message {
                    Message::Progress(cost) => bar.set_position(done + cost),
                    Message::Doing(what) => bar.set_message(crate::wording::shortened(
                        &crate::wording::printable(what),
                        48,
                    )),
                    Message::Failed { .. } => {}
                },
            )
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
    let mut variables = if let Job::Measure(job) = job {
        job.subject.variant.environment()
    } else {
        BTreeMap::new()
    };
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

fn write_job(job: &Job, file: &Path) -> std::io::Result<()> {
    let mut out = BufWriter::new(std::fs::File::create(file)?);
    serde_json::to_writer(&mut out, job)?;
    out.flush()
}

pub(super) fn run_here(
    job: &Job,
    file: &Path,
    mut receive: impl FnMut(&Message),
) -> Result<Option<Failure>> {
    write_job(job, file).with_context(|| {
        format!(
            "cannot write {}; free some disk space and run the command again",
            file.display()
        )
    })?;
    let (output, output_end) = std::io::pipe()?;
    let mut command = without_overrides(digest::this_program()?);
    crate::sys::set_program_name(&mut command, "refract");
    crate::sys::lead_own_group(&mut command);
    command
        .arg("worker")
        .arg(file)
        .args(llama::log::echoes().then_some("-v"))
        // Temporary files then go with the job's folder, even after a kill.
        .env("TMPDIR", crate::disk::folder_of(file))
        .envs(variables(job));
    // The worker ends when this process closes its stdin, which even kill -9 does.
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(output_end.try_clone()?)
        .stderr(output_end)
        .spawn()
        .context("cannot start a worker")?;
    drop(command);

    let (sender, lines) = sync_channel(64);
    std::thread::spawn(move || {
        BufReader::new(output)
            .split(b'\n')
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });
    let mut transcript = Transcript::default();
    loop {
        match lines.recv_timeout(Duration::from_millis(100)) {
            Ok(line) => transcript
                .read(&String::from_utf8_lossy(&line))
                .iter()
                .for_each(&mut receive),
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
    if status.success() {
        return Ok(None);
    }
    let mut failure = transcript.failure(&format!("its worker ended with {status}"));
    if failure.ending == Ending::Crashed && crate::sys::was_killed(status) {
        failure.ending = Ending::Killed;
        failure.reason = format!(
            "its worker was killed ({status}), by hand or by the system for lack of memory"
        );
    }
    Ok(Some(failure))
}

/// What a worker said.
#[derive(Default)]
pub(super) struct Transcript {
    log: VecDeque<String>,
    error: Option<Described>,
    is_unsupported: bool,
    doing: Option<String>,
}

impl Transcript {
    pub fn read(&mut self, line: &str) -> Option<Message> {
        let message = Message::parse(line);
        match &message {
            Some(Message::Failed { error, unsupported }) => {
                self.error = Some(error.clone());
                self.is_unsupported = *unsupported;
            }
            Some(Message::Doing(what)) => self.doing = Some(what.clone()),
            None if !line.trim().is_empty() => {
                llama::log::echo(&format!("{line}\n"));
                self.log.push_back(line.into());
                self.log.drain(..self.log.len().saturating_sub(LOG_LINES));
            }
            Some(Message::Progress(_)) | None => {}
        }
        message
    }

    pub fn has_given_reason(&self) -> bool {
        self.error.is_some()
    }

    /// `last_seen` says how the worker ended, for when it gave no reason itself.
    pub fn failure(self, last_seen: &str) -> Failure {
        let log = without_home(&last_lines(&Vec::from(self.log).join("\n"), LOG_LINES));
        let lacked_memory =
            crate::pattern!(r"bad_alloc|memory allocation of \d+ bytes failed").is_match(&log);
        let ending = match &self.error {
            Some(error) if error.is_breakage => Ending::Broke,
            Some(_) => Ending::Refused,
            None if lacked_memory => Ending::OutOfMemory,
            None => Ending::Crashed,
        };
        let reason = match self.error {
            Some(error) => error.message,
            None if lacked_memory => "its worker ran out of memory".into(),
            None => format!("{last_seen}. {}", last_lines(&log, 1))
                .trim_end_matches([' ', '.'])
                .into(),
        };
        Failure {
            status: if self.is_unsupported {
                Status::Unsupported
            } else {
                Status::Failed
            },
            reason: without_home(&reason),
            log: Some(log).filter(|log| !log.is_empty()),
            ending,
            doing: self.doing,
        }
    }
}
