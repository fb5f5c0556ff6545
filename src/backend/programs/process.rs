//! Runs one program with stdin closed, within limits on its time and its output.

use crate::wording::{command_line, last_lines, shortened, size};
use crate::{interrupt, llama, sys};
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::io::{PipeReader, Read};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A program that prints this much on one stream is stopped.
const MAX_OUTPUT_BYTES: u64 = 32 << 20;
/// How much of a program's stderr is copied to our own log.
const MAX_ECHOED_CHARACTERS: usize = 1 << 20;
/// How much of a program's stderr an error quotes.
const QUOTED_LINES: usize = 4;
const PROBE_LIMIT: Duration = Duration::from_secs(120);
/// How often the limits and Ctrl-C are checked while a program runs.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A program that has ended, well or badly, and what it printed.
pub struct Finished {
    command: String,
    /// Its exit status, in words.
    ending: String,
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// An error with the cause, the command, and what the program itself said.
    pub fn explain(&self, cause: &str) -> anyhow::Error {
        let telling_lines = self.telling_lines();
        let said = if telling_lines.is_empty() {
            "nothing".into()
        } else {
            telling_lines.replace('\n', "\n           ")
        };
        anyhow!(
            "{cause} ({})\n  command: {}\n  it said: {said}",
            self.ending,
            self.command
        )
    }

    /// The first complaints on stderr, or else its end.
    fn telling_lines(&self) -> String {
        let lines = self.stderr.lines();
        let complaints: Vec<_> = lines
            .filter(|line| is_complaint(line))
            .take(QUOTED_LINES)
            .collect();
        if complaints.is_empty() {
            last_lines(&self.stderr, QUOTED_LINES)
        } else {
            last_lines(&complaints.join("\n"), QUOTED_LINES)
        }
    }
}

fn is_complaint(line: &str) -> bool {
    let complaint = pattern!(
        "(?i)error|fail|unsupported|invalid|requires|unexpected|inconsistent|need at least\
         |too long|assert|does not look"
    );
    // The loader prints the model's metadata, which may hold any words.
    let is_metadata = line.contains("- kv ");
    complaint.is_match(line) && !is_metadata
}

/// Whether an inherited variable would silently override a program's flags or hide its output.
pub fn overrides_flags(name: &str) -> bool {
    name.starts_with("LLAMA_ARG_") || name.starts_with("LLAMA_LOG_")
}

/// Runs the command that `words` spell. Passing `limit` is an error, but a bad exit status is not.
pub fn run(words: &[String], limit: Duration) -> Result<Finished> {
    run_with(duct::cmd(&words[0], &words[1..]), words, limit)
}

/// Asks a program a quick question from outside a worker, where the environment has not been
/// cleaned. `environment` is the variant's own.
pub fn probe(words: &[String], environment: &BTreeMap<String, String>) -> Result<Finished> {
    let inherited =
        std::env::vars_os().filter(|(name, _)| !overrides_flags(&name.to_string_lossy()));
    let own = environment
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    let expression = duct::cmd(&words[0], &words[1..]).full_env(inherited.chain(own));
    run_with(expression, words, PROBE_LIMIT)
}

fn run_with(expression: duct::Expression, words: &[String], limit: Duration) -> Result<Finished> {
    let command = command_line(words);
    let watched = Running::start(expression, &command)?.watch(limit);
    interrupt::check()?;
    let echoed = shortened(&watched.stderr, MAX_ECHOED_CHARACTERS);
    llama::log::echo(&format!("$ {command}\n{echoed}"));

    let finished = Finished {
        command,
        ending: match watched.status {
            Some(status) => status.to_string(),
            None => "stopped".into(),
        },
        succeeded: watched.status.is_some_and(|status| status.success()),
        stdout: watched.stdout,
        stderr: watched.stderr,
    };
    if watched.flooded {
        return Err(finished.explain(&format!(
            "it printed more than {}; check that it is a llama.cpp program that can run unattended",
            size(MAX_OUTPUT_BYTES)
        )));
    }
    if watched.status.is_none() {
        return Err(finished.explain(&format!(
            "it did not finish in {} s; raise --timeout if it is only slow",
            limit.as_secs()
        )));
    }
    Ok(finished)
}

/// A started program, and the pipes into which it prints.
struct Running {
    child: duct::Handle,
    stdout: PipeReader,
    stderr: PipeReader,
}

/// What a program did while it was watched.
struct Watched {
    /// `None` if it had to be stopped.
    status: Option<ExitStatus>,
    /// Whether its output reached the limit.
    flooded: bool,
    stdout: String,
    stderr: String,
}

impl Running {
    fn start(expression: duct::Expression, command: &str) -> Result<Self> {
        let (stdout, stdout_end) = std::io::pipe()?;
        let (stderr, stderr_end) = std::io::pipe()?;
        // The expression holds the pipes' ends, and is dropped here so that the readers can finish.
        let child = expression
            .stdin_null()
            .stdout_file(stdout_end)
            .stderr_file(stderr_end)
            .unchecked()
            .before_spawn(|command| {
                sys::isolate(command);
                Ok(())
            })
            .start()
            .with_context(|| format!("cannot start {command}"))?;
        Ok(Self {
            child,
            stdout,
            stderr,
        })
    }

    /// Collects the output until the program ends or has to be stopped.
    fn watch(self, limit: Duration) -> Watched {
        let flooded = AtomicBool::new(false);
        let started = Instant::now();
        let must_stop =
            || flooded.load(Ordering::Relaxed) || interrupt::raised() || started.elapsed() >= limit;
        std::thread::scope(|scope| {
            let stdout_reader = scope.spawn(|| drain(self.stdout, &flooded));
            let stderr_reader = scope.spawn(|| drain(self.stderr, &flooded));
            let status = wait_until(&self.child, must_stop);
            // Also after a normal end: whatever it left running would keep the pipes open.
            for pid in self.child.pids() {
                sys::kill_group(pid);
            }
            let _ = self.child.wait();
            let stdout = stdout_reader.join().unwrap_or_default();
            let stderr = stderr_reader.join().unwrap_or_default();
            Watched {
                status,
                flooded: flooded.load(Ordering::Relaxed),
                stdout,
                stderr,
            }
        })
    }
}

/// The child's exit status, or `None` if `must_stop` holds before it ends.
fn wait_until(child: &duct::Handle, must_stop: impl Fn() -> bool) -> Option<ExitStatus> {
    loop {
        if let Some(output) = child.wait_timeout(POLL_INTERVAL).ok()? {
            return Some(output.status);
        }
        if must_stop() {
            return None;
        }
    }
}

/// Reads a pipe to its end, or up to the limit, which sets `flooded`.
fn drain(pipe: PipeReader, flooded: &AtomicBool) -> String {
    let mut bytes = Vec::new();
    let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes);
    if bytes.len() as u64 == MAX_OUTPUT_BYTES {
        flooded.store(true, Ordering::Relaxed);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
