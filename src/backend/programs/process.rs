//! Runs one program with stdin closed, within limits on its time and its output.

use crate::sys;
use crate::wording::{command_line, last_lines, size};
use anyhow::{Context, Result, anyhow, bail};
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const MAX_OUTPUT_BYTES: u64 = 32 << 20;

pub struct Finished {
    command: String,
    ending: String,
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// An error with the cause, the command, and what the program itself said.
    pub fn explain(&self, cause: &str) -> anyhow::Error {
        let complaints = crate::pattern!(
            r"(?i)error|fail|unsupported|invalid|requires|unexpected|inconsistent|need at least|too long|assert|does not look"
        );
        let said: Vec<_> = self
            .stderr
            .lines()
            .filter(|line| complaints.is_match(line) && !line.contains("- kv "))
            .take(4)
            .collect();
        let said = if said.is_empty() {
            last_lines(&self.stderr, 4)
        } else {
            last_lines(&said.join("\n"), 4)
        };
        anyhow!(
            "{cause} ({})\n  command: {}\n  it said: {}",
            self.ending,
            self.command,
            if said.is_empty() {
                "nothing".into()
            } else {
                said.replace('\n', "\n           ")
            }
        )
    }
}

/// Inherited variables that would silently override a program's flags or hide its output.
pub fn overrides_flags(name: &str) -> bool {
    name.starts_with("LLAMA_ARG_") || name.starts_with("LLAMA_LOG_")
}

pub fn run(words: &[String], limit: Duration) -> Result<Finished> {
    run_with(duct::cmd(&words[0], &words[1..]), words, limit)
}

/// For questions to a program outside a worker, whose environment has not been cleaned.
pub fn probe(
    words: &[String],
    environment: &std::collections::BTreeMap<String, String>,
) -> Result<Finished> {
    let inherited =
        std::env::vars_os().filter(|(name, _)| !overrides_flags(&name.to_string_lossy()));
    let environment = inherited.chain(
        environment
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    run_with(
        duct::cmd(&words[0], &words[1..]).full_env(environment),
        words,
        Duration::from_secs(120),
    )
}

fn run_with(expression: duct::Expression, words: &[String], limit: Duration) -> Result<Finished> {
    let command = command_line(words);
    let ((stdout, stdout_end), (stderr, stderr_end)) = (std::io::pipe()?, std::io::pipe()?);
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

    let flooded = AtomicBool::new(false);
    let drain = |pipe: std::io::PipeReader| {
        let mut bytes = Vec::new();
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes);
        flooded.fetch_or(bytes.len() as u64 == MAX_OUTPUT_BYTES, Ordering::Relaxed);
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let started = Instant::now();
    let (status, stdout, stderr) = std::thread::scope(|scope| {
        let readers = [stdout, stderr].map(|pipe| scope.spawn(|| drain(pipe)));
        let status = loop {
            match child.wait_timeout(Duration::from_millis(50)) {
                Ok(None)
                    if !flooded.load(Ordering::Relaxed)
                        && !crate::interrupt::raised()
                        && started.elapsed() < limit => {}
                ended => break ended.ok().flatten().map(|output| output.status),
            }
        };
        // Also after a normal end: whatever it left running would keep the pipes open.
        child.pids().into_iter().for_each(sys::kill_group);
        let _ = child.wait();
        let [stdout, stderr] = readers.map(|reader| reader.join().unwrap_or_default());
        (status, stdout, stderr)
    });
    crate::interrupt::check()?;
    crate::llama::log::echo(&format!(
        "$ {command}\n{}",
        crate::wording::shortened(&stderr, 1 << 20)
    ));

    let ending = status.map_or("stopped".into(), |status| status.to_string());
    let finished = Finished {
        command,
        ending,
        succeeded: status.is_some_and(|status| status.success()),
        stdout,
        stderr,
    };
    if flooded.into_inner() {
        bail!(finished.explain(&format!(
            "it printed more than {}; check that it is a llama.cpp program that can run unattended",
            size(MAX_OUTPUT_BYTES)
        )));
    }
    if status.is_none() {
        bail!(finished.explain(&format!(
            "it did not finish in {} s; raise --timeout if it is only slow",
            limit.as_secs()
        )));
    }
    Ok(finished)
}
