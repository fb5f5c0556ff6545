//! One worker as a child of this process.

use super::transcript::Transcript;
use super::{Ending, Failure, clean_command, variables_of};
use crate::run::job::{Job, Message};
use crate::{disk, interrupt, llama, sys};
use anyhow::{Context, Result};
use std::io::Write;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

const BUFFERED_LINES: usize = 64;
/// How soon an interruption reaches a worker that says nothing.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Has a worker of its own carry a job out. `receive` gets each of its messages.
pub fn run(job: &Job, job_file: &Path, receive: impl FnMut(&Message)) -> Result<Option<Failure>> {
    Worker::start(job, job_file, 0)?.wait(receive)
}

/// It ends when it is dropped. It also ends when its stdin closes, which even kill -9 does.
pub struct Worker {
    child: Child,
    lines: Receiver<Vec<u8>>,
}

impl Worker {
    /// Hands a job over in `job_file`.
    pub fn start(job: &Job, job_file: &Path, seat: usize) -> Result<Self> {
        job.write(job_file)?;
        let (output, workers_end) = std::io::pipe()?;
        Ok(Self {
            child: spawn(job, job_file, seat, workers_end)?,
            lines: lines_of(output),
        })
    }

    /// Hands a further job over, in the file of its first. Returns false if it has ended since.
    pub fn go_on_with(&mut self, job: &Job, job_file: &Path) -> Result<bool> {
        job.write(job_file)?;
        let is_alive = self.child.try_wait()?.is_none();
        let stdin = self.child.stdin.as_mut().filter(|_| is_alive);
        Ok(stdin.is_some_and(|stdin| stdin.write_all(b"\n").is_ok()))
    }

    /// Until its job is done, or it has ended.
    pub fn wait(&mut self, mut receive: impl FnMut(&Message)) -> Result<Option<Failure>> {
        let mut transcript = Transcript::default();
        loop {
            match self.lines.recv_timeout(POLL_INTERVAL) {
                Ok(line) => match transcript.read(&String::from_utf8_lossy(&line)) {
                    Some(Message::Done) => {
                        interrupt::check()?;
                        return Ok(None);
                    }
                    Some(message) => receive(&message),
                    None => {}
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if interrupt::raised() {
                drop(self.child.stdin.take());
            }
        }
        // Waiting would close its stdin, which it takes for an interruption.
        let _lifeline = self.child.stdin.take();
        let status = self.child.wait()?;
        interrupt::check()?;
        Ok((!status.success()).then(|| failure_of(transcript, status)))
    }
}

impl Drop for Worker {
    /// Its model must be out of memory before the next is loaded.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

fn spawn(job: &Job, job_file: &Path, seat: usize, output: PipeWriter) -> Result<Child> {
    let mut command = clean_command(sys::this_program()?);
    sys::set_program_name(&mut command, "refract");
    sys::lead_own_group(&mut command);
    command.arg("worker").arg(job_file);
    if llama::log::echoes() {
        command.arg("-v");
    }
    // Temporary files then go with the job's folder, even after a kill.
    command.env(sys::TEMPORARY_FOLDER_VARIABLE, disk::folder_of(job_file));
    command.envs(variables_of(job, seat));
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
