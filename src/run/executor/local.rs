//! One worker as a child of this process.

use super::transcript::Transcript;
use super::{Ending, Failure, clean_command, variables_of};
use crate::failure::OrBroke;
use crate::run::job::{Job, MeasureJob, Message};
use crate::wording::{printable, shortened};
use crate::{disk, interrupt, llama, sys};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

const TITLE_CHARACTERS: usize = 48;
const BUFFERED_LINES: usize = 64;
/// How soon an interruption reaches a worker that says nothing.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Runs a job, and moves the bar on by its cost.
pub(super) fn measure(
    job: &MeasureJob,
    folder: &Path,
    bar: &ProgressBar,
) -> Result<Option<Failure>> {
    let start = bar.position();
    let show = |message: &Message| match message {
        Message::Progress(cost) => bar.set_position(start + cost),
        Message::Doing(what) => bar.set_message(shortened(&printable(what), TITLE_CHARACTERS)),
        Message::Starting(_) | Message::Failed { .. } => {}
    };
    let whole_job = Job::Measure(Box::new(job.clone()));
    let failure = run(&whole_job, &folder.join("job.json"), show).or_broke()?;
    bar.set_position(start + job.cost());
    Ok(failure)
}

/// Hands a job over in `job_file`, and waits for its worker. `receive` gets each of its messages.
pub fn run(
    job: &Job,
    job_file: &Path,
    mut receive: impl FnMut(&Message),
) -> Result<Option<Failure>> {
    job.write(job_file)?;
    let (output, workers_end) = std::io::pipe()?;
    let mut child = spawn(job, job_file, workers_end)?;
    // The worker ends when this is closed, which even kill -9 does.
    let mut lifeline = child.stdin.take();
    let lines = lines_of(output);
    let mut transcript = Transcript::default();
    loop {
        match lines.recv_timeout(POLL_INTERVAL) {
            Ok(line) => {
                if let Some(message) = transcript.read(&String::from_utf8_lossy(&line)) {
                    receive(&message);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if interrupt::raised() {
            drop(lifeline.take());
        }
    }
    let status = child.wait()?;
    interrupt::check()?;
    Ok((!status.success()).then(|| failure_of(transcript, status)))
}

fn spawn(job: &Job, job_file: &Path, output: PipeWriter) -> Result<Child> {
    let mut command = clean_command(sys::this_program()?);
    sys::set_program_name(&mut command, "refract");
    sys::lead_own_group(&mut command);
    command.arg("worker").arg(job_file);
    if llama::log::echoes() {
        command.arg("-v");
    }
    // Temporary files then go with the job's folder, even after a kill.
    command.env("TMPDIR", disk::folder_of(job_file));
    command.envs(variables_of(job));
    command
        .stdin(Stdio::piped())
        .stdout(output.try_clone()?)
        .stderr(output);
    command.spawn().context("cannot start a worker")
}

/// Read on a thread of its own, so that waiting for a line can time out.
fn lines_of(output: PipeReader) -> Receiver<Vec<u8>> {
    let (sender, receiver) = sync_channel(BUFFERED_LINES);
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    receiver
}

fn failure_of(transcript: Transcript, status: ExitStatus) -> Failure {
    let mut failure = transcript.into_failure(&format!("its worker ended with {status}"));
    if failure.ending == Ending::Crashed && sys::was_killed(status) {
        failure.ending = Ending::Killed;
        failure.reason = format!(
            "its worker was killed ({status}), by hand or by the system for lack of memory"
        );
    }
    failure
}
