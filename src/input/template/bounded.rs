//! A template is a program that comes with a model. It runs in a child process, whose time, memory and
//! output are bounded as a whole.
//!
//! The two speak in lines of JSON: first the source, answered by the variables that it reads, and then
//! one set of variables for each rendering.

use super::jinja::{Jinja, Refusal};
use crate::disk::digest;
use crate::failure::OrBroke;
use crate::sys;
use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const MEMORY_LIMIT_BYTES: u64 = 512 << 20;
/// What one rendering may take at most.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// What each rendering adds to the time that is left, so that many slow ones overrun too.
const TIME_PER_RENDERING: Duration = Duration::from_millis(100);
const TIME_PER_INPUT_BYTE: Duration = Duration::from_micros(10);
/// A rendering may be as long as the largest template and this many times its variables.
const MOST_GROWTH: usize = 16;

static IS_BOUNDED: AtomicBool = AtomicBool::new(false);

/// A template went past one of its bounds.
#[derive(Debug, thiserror::Error)]
#[error("the chat template {0}; give another with --chat-template FILE")]
pub struct Overrun(&'static str);

/// For the refract command, whose executable can be that child. Tests and benchmarks render in process.
pub fn bound_all_rendering() {
    IS_BOUNDED.store(true, Ordering::Relaxed);
}

pub enum Renderer {
    InProcess(Box<Jinja>),
    /// The process is `None` after an overrun, until the next rendering starts another.
    Bounded {
        source: String,
        process: RefCell<Option<Process>>,
    },
}

impl Renderer {
    /// Also gives the variables that the template reads.
    pub fn start(source: &str) -> Result<(Self, HashSet<String>)> {
        if !IS_BOUNDED.load(Ordering::Relaxed) {
            let jinja = Jinja::compile(source)?;
            let variables_read = jinja.variables_read()?;
            return Ok((Self::InProcess(jinja.into()), variables_read));
        }
        let (process, variables_read) = Process::start(source)?;
        Ok((
            Self::Bounded {
                source: source.into(),
                process: RefCell::new(Some(process)),
            },
            variables_read,
        ))
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Result<String> {
        match self {
            Self::InProcess(jinja) => Ok(jinja.render(variables)?),
            Self::Bounded { source, process } => {
                let mut running = match process.take() {
                    Some(running) => running,
                    None => Process::start(source)?.0,
                };
                let reply = running.ask(variables)?;
                process.replace(Some(running));
                Ok(reply?)
            }
        }
    }
}

#[derive(Serialize, serde::Deserialize)]
enum Reply<T> {
    Done(T),
    Refused(Refusal),
    TooLong,
}

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
    time_left: Duration,
}

impl Process {
    fn start(source: &str) -> Result<(Self, HashSet<String>)> {
        let mut process = Self::spawn()
            .context("cannot start the chat template's process")
            .or_broke()?;
        let variables_read = process.ask(&source)??;
        Ok((process, variables_read))
    }

    fn spawn() -> Result<Self> {
        let mut command = Command::new(digest::this_program()?);
        command
            .arg("render-template")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        sys::isolate(&mut command);
        let mut child = command.spawn()?;
        let requests = child.stdin.take().context("it has no stdin")?;
        let output = BufReader::new(child.stdout.take().context("it has no stdout")?);
        let (sender, replies) = channel();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        // Starting up is none of the template's time, and can be slow on a network file system.
        replies.recv().context("it ended at once")?;
        Ok(Self {
            child,
            requests,
            replies,
            time_left: TIME_LIMIT,
        })
    }

    /// After an outer error the process is of no more use.
    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<Result<T, Refusal>> {
        let died = Overrun("ran out of memory or stack while it was rendered");
        let request = serde_json::to_string(request)? + "\n";
        let earned = TIME_PER_RENDERING + TIME_PER_INPUT_BYTE * u32::try_from(request.len())?;
        self.time_left = TIME_LIMIT.min(self.time_left + earned);
        if self.requests.write_all(request.as_bytes()).is_err() {
            return Err(died.into());
        }
        let started = Instant::now();
        let line = match self.replies.recv_timeout(self.time_left) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => {
                return Err(Overrun("takes too long to render").into());
            }
            Err(RecvTimeoutError::Disconnected) => return Err(died.into()),
        };
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        match serde_json::from_str(&line)? {
            Reply::Done(result) => Ok(Ok(result)),
            Reply::Refused(refusal) => Ok(Err(refusal)),
            Reply::TooLong => Err(Overrun("writes far more text than the messages hold").into()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The child's whole life, until its stdin closes.
pub fn serve_renderings() -> Result<()> {
    sys::limit_own_memory(MEMORY_LIMIT_BYTES);
    send(&Reply::Done("ready"))?;
    let mut requests = std::io::stdin().lines();
    let source: String = serde_json::from_str(&requests.next().context("no template was sent")??)?;
    let jinja = match Jinja::compile(&source) {
        Ok(jinja) => jinja,
        Err(refusal) => return send(&Reply::<()>::Refused(refusal)),
    };
    send(&Reply::Done(jinja.variables_read()?))?;
    for request in requests {
        let request = request?;
        let longest = super::MAX_BYTES as usize + MOST_GROWTH * request.len();
        send(&match jinja.render(&serde_json::from_str(&request)?) {
            Ok(text) if text.len() > longest => Reply::TooLong,
            Ok(text) => Reply::Done(text),
            Err(refusal) => Reply::Refused(refusal),
        })?;
    }
    Ok(())
}

fn send(reply: &Reply<impl Serialize>) -> Result<()> {
    let line = serde_json::to_string(reply)? + "\n";
    Ok(std::io::stdout().write_all(line.as_bytes())?)
}
