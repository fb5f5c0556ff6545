//! Runs a build's programs on one model, and reads what they print.

use super::process::{self, Finished};
use super::{Build, Program, flags, output};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// A run that lost its output is repeated this often and for this long: the quickest runs lose it
/// most.
const LEAST_RETRIES: usize = 2;
const RETRYING_TIME: Duration = Duration::from_secs(4);

pub struct Runner {
    pub build: Build,
    pub file: ModelFile,
    pub threads: usize,
    pub timeout: Option<Duration>,
}

/// One run of a program.
pub struct Invocation<'a> {
    pub variant: &'a Variant,
    pub ctx: usize,
    /// About how many tokens it has to compute, for its time limit.
    pub tokens: usize,
    /// Beyond those that every run gets.
    pub flags: &'a [&'a str],
}

/// A prompt for llama-completion to continue greedily.
pub struct Prompting<'a> {
    pub variant: &'a Variant,
    pub prompt: &'a str,
    pub ctx: usize,
    pub n_predict: usize,
    pub ignores_end_tokens: bool,
    /// Whether control tokens are printed too.
    pub spells_markers: bool,
}

impl Runner {
    pub fn perplexity<T>(
        &self,
        invocation: &Invocation,
        read: impl Fn(&Finished) -> Result<T>,
    ) -> Result<T> {
        self.run(&self.build.perplexity, invocation, read)
    }

    pub fn complete<T>(
        &self,
        prompting: &Prompting,
        read: impl Fn(&Finished) -> Result<T>,
    ) -> Result<T> {
        let prompt_file = NamedTempFile::new()?;
        std::fs::write(&prompt_file, prompting.prompt)?;
        let n_predict = prompting.n_predict.to_string();
        let mut flags = vec!["-no-cnv", "--no-display-prompt", "--no-escape"];
        flags.extend(["--temp", "0"]);
        flags.extend(["-n", &n_predict]);
        flags.extend(["-bf", text_of(prompt_file.path())?]);
        if prompting.ignores_end_tokens {
            flags.push("--ignore-eos");
        }
        if prompting.spells_markers {
            flags.push("--special");
        }
        let invocation = Invocation {
            variant: prompting.variant,
            ctx: prompting.ctx,
            tokens: prompting.prompt.len() / 2 + 4 * prompting.n_predict,
            flags: &flags,
        };
        self.run(&self.build.completion, &invocation, |finished| {
            ensure!(finished.succeeded, "it failed");
            let result = read(finished)?;
            // An answer that was cut at a blank line would look whole.
            ensure!(
                output::has_timings(&finished.stderr),
                "its output ends before its timings"
            );
            Ok(result)
        })
    }

    fn run<T>(
        &self,
        program: &Program,
        invocation: &Invocation,
        read: impl Fn(&Finished) -> Result<T>,
    ) -> Result<T> {
        let mut words = program.words.clone();
        words.extend(flags::common(
            program,
            self.file.path(),
            invocation.variant,
            self.threads,
            invocation.ctx,
        )?);
        words.extend(invocation.flags.iter().map(ToString::to_string));
        let time_limit = self
            .timeout
            .unwrap_or_else(|| self.default_time_limit(invocation));
        let started = Instant::now();
        let mut retries = 0;
        loop {
            let finished = process::run(&words, time_limit)?;
            let cause = match read(&finished) {
                Ok(result) => return Ok(result),
                Err(cause) => cause,
            };
            // Newer builds can exit before their logging thread has written everything, stdout
            // included.
            let may_be_cut = finished.succeeded && !output::has_timings(&finished.stderr);
            let has_tried_enough = retries >= LEAST_RETRIES && started.elapsed() > RETRYING_TIME;
            if !may_be_cut || has_tried_enough {
                return Err(finished.explain(&format!("{cause:#}")));
            }
            retries += 1;
        }
    }

    /// Five minutes, loading at 10 MB/s, and each token at a slow 0.2 s for each GB of weights,
    /// more when deep.
    fn default_time_limit(&self, invocation: &Invocation) -> Duration {
        let gigabytes = self.file.weight_bytes() as f64 / 1e9;
        let loading = 100.0 * gigabytes;
        let depth_factor = 1.0 + invocation.ctx as f64 / 4096.0;
        let per_token = (0.05 + 0.2 * gigabytes) * depth_factor;
        Duration::from_secs_f64(300.0 + loading + invocation.tokens as f64 * per_token)
    }
}

/// A path as a word of a command.
pub fn text_of(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8; use another folder", path.display()))
}
