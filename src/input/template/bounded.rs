//! A template is a program that comes with a model. It runs in a child process, whose time, memory
//! and output are bounded as a whole.
//!
//! The two speak in lines of JSON. The child says that it is ready. The parent sends the source,
//! which is answered by the variables that it reads, and then a set of variables for each
//! rendering.

use super::jinja::{Jinja, Refusal};
use crate::failure::OrBroke;
use crate::sys;
use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const MEMORY_LIMIT_BYTES: u64 = 512 << 20;
/// What one rendering may take at most.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// What each rendering adds to the time that is left, so that many slow ones overrun too.
const TIME_PER_RENDERING: Duration = Duration::from_millis(100);
/// What a rendering adds besides, so that long conversations have more time.
const TIME_PER_INPUT_BYTE: Duration = Duration::from_micros(10);
/// A rendering may be as long as the largest template and this many times its variables.
const MOST_GROWTH: usize = 16;

/// A template went past one of its bounds.
#[derive(Debug, thiserror::Error)]
#[error("the chat template {0}; give another with --chat-template FILE")]
pub struct Overrun(&'static str);

impl Overrun {
    const DIED: Self = Self("ran out of memory or stack while it was rendered");
    const TOO_SLOW: Self = Self("takes too long to render");
    const TOO_LONG: Self = Self("writes far more text than the messages hold");
}

/// One line from the child.
#[derive(Serialize, Deserialize)]
enum Reply<T> {
    Done(T),
    Refused(Refusal),
    TooLong,
}

/// The parent's hold on the child, which is killed when this is dropped.
pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
    time_left: Duration,
}

impl Process {
    /// Starts a child that has no template yet, and waits until it is ready.
    pub fn start() -> Result<Self> {
        Self::spawn()
            .context("cannot start the chat template's process")
            .or_broke()
    }

    /// Gives the child its template, once. Returns the variables that the template reads.
    pub fn compile(&mut self, source: &str) -> Result<HashSet<String>> {
        let variables_or_refusal = self.ask(&source)?;
        Ok(variables_or_refusal?)
    }

    /// After a refusal the child can render again. After the outer error it is of no more use.
    pub fn render(&mut self, variables: &Map<String, Value>) -> Result<Result<String, Refusal>> {
        self.ask(variables)
    }

    fn spawn() -> Result<Self> {
        let mut command = Command::new(sys::this_program()?);
        command
            .arg("render-template")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        sys::isolate(&mut command);
        let mut child = command.spawn()?;
        let requests = child.stdin.take().context("it has no stdin")?;
        let output = child.stdout.take().context("it has no stdout")?;
        let replies = lines_of(output);
        // Starting up is none of the template's time, and can be slow on a network file system.
        replies.recv().context("it ended at once")?;
        Ok(Self {
            child,
            requests,
            replies,
            time_left: TIME_LIMIT,
        })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<Result<T, Refusal>> {
        self.send_request(request)?;
        let line = self.wait_for_reply()?;
        match serde_json::from_str(&line)? {
            Reply::Done(result) => Ok(Ok(result)),
            Reply::Refused(refusal) => Ok(Err(refusal)),
            Reply::TooLong => bail!(Overrun::TOO_LONG),
        }
    }

    /// Sends one request, and adds the time that it earns to what is left.
    fn send_request(&mut self, request: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        let earned = TIME_PER_RENDERING + TIME_PER_INPUT_BYTE * u32::try_from(line.len())?;
        self.time_left = TIME_LIMIT.min(self.time_left + earned);
        if self.requests.write_all(line.as_bytes()).is_err() {
            bail!(Overrun::DIED);
        }
        Ok(())
    }

    /// Waits for at most the time that is left, and takes the wait off it.
    fn wait_for_reply(&mut self) -> Result<String, Overrun> {
        let started = Instant::now();
        let reply = self.replies.recv_timeout(self.time_left);
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        reply.map_err(|error| match error {
            RecvTimeoutError::Timeout => Overrun::TOO_SLOW,
            RecvTimeoutError::Disconnected => Overrun::DIED,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads the child's lines on a thread of their own, since a channel can be read with a timeout.
fn lines_of(output: ChildStdout) -> Receiver<String> {
    let (sender, lines) = channel();
    std::thread::spawn(move || {
        for line in BufReader::new(output).lines().map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    lines
}

/// The child's whole life: it compiles one template, and renders with it until its stdin closes.
pub fn serve_renderings() -> Result<()> {
    sys::limit_own_memory(MEMORY_LIMIT_BYTES);
    send_reply(&Reply::Done("ready"))?;

    let mut requests = std::io::stdin().lines();
    let first_request = requests.next().context("no template was sent")??;
    let source: String = serde_json::from_str(&first_request)?;
    let jinja = match Jinja::compile(&source) {
        Ok(jinja) => jinja,
        Err(refusal) => return send_reply(&Reply::<()>::Refused(refusal)),
    };
    send_reply(&Reply::Done(jinja.variables_read()?))?;

    for request in requests {
        let reply = reply_to(&request?, &jinja)?;
        send_reply(&reply)?;
    }
    Ok(())
}

fn reply_to(request: &str, jinja: &Jinja) -> Result<Reply<String>> {
    let variables = serde_json::from_str(request)?;
    let longest = super::MAX_BYTES as usize + MOST_GROWTH * request.len();
    Ok(match jinja.render(&variables) {
        Ok(text) if text.len() > longest => Reply::TooLong,
        Ok(text) => Reply::Done(text),
        Err(refusal) => Reply::Refused(refusal),
    })
}

fn send_reply(reply: &Reply<impl Serialize>) -> Result<()> {
    let line = serde_json::to_string(reply)? + "\n";
    std::io::stdout().write_all(line.as_bytes())?;
    Ok(())
}
