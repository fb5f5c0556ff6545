//! Runs and times commands, each only once, and prints ratios against their targets.

use anyhow::{Context, Result, ensure};
use refract::internals::model::{self, ModelFile};
use refract::internals::{llama, spec};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

pub const DENSE: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
pub const MOE: &str = "hf:ibm-granite/granite-3.1-1b-a400m-instruct";
pub const Q4: &str = "ctk=q4_0,ctv=q4_0";
pub const MIB: f64 = 1_048_576.0;
const OURS: &str = env!("CARGO_BIN_EXE_refract");

#[derive(Clone)]
pub struct Ran {
    pub seconds: f64,
    /// Of the largest process.
    pub peak_bytes: f64,
    pub json: Value,
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Bench {
    pub folder: tempfile::TempDir,
    pub threads: usize,
    done: RefCell<HashMap<String, Ran>>,
}

fn tool(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(".tools")
        .join(path)
}

pub fn number(value: &Value) -> Result<f64> {
    value
        .as_f64()
        .with_context(|| format!("{value} is not a number"))
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    work().map(|result| (started.elapsed().as_secs_f64(), result))
}

pub fn ratio(what: &str, above: f64, below: f64, target: Target) {
    let ratio = above / below;
    let (side, bound, met) = match target {
        Target::AtLeast(bound) => ("least", bound, ratio >= bound),
        Target::AtMost(bound) => ("most", bound, ratio <= bound),
    };
    println!(
        "  {what}: {above:.2} / {below:.2} = {ratio:.3} (at {side} {bound}: {})",
        if met { "met" } else { "MISSED" }
    );
}

impl Bench {
    pub fn new() -> Result<Self> {
        let threads = spec::settings::default_threads();
        println!(
            "{}; {threads} threads; {}",
            llama::hardware()?,
            llama::cpu_features()?.join(" ")
        );
        // Not in /tmp, which may be memory.
        Ok(Self {
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
            threads,
            done: RefCell::default(),
        })
    }

    pub fn corpus(&self) -> Result<PathBuf> {
        match std::env::var_os("CORPUS").filter(|path| !path.is_empty()) {
            Some(path) => Ok(std::fs::canonicalize(path)?),
            None => Ok(duct::cmd!(OURS, "fetch").read()?.into()),
        }
    }

    /// Made once, in the user's own cache.
    pub fn model(&self, name: &str, quant: Option<&str>) -> Result<ModelFile> {
        let words = ["fetch", name]
            .into_iter()
            .chain(quant.into_iter().flat_map(|quant| ["--quant", quant]));
        model::locate(&duct::cmd(OURS, words).read()?)
    }

    /// With an empty store.
    pub fn ours(&self, line: &str) -> Result<Ran> {
        self.run(OURS.as_ref(), line)
    }

    pub fn perplexity(&self, line: &str) -> Result<Ran> {
        self.run(&tool("llama-9222/bin/llama-perplexity"), line)
    }

    pub fn python(&self, line: &str) -> Result<Ran> {
        self.run(&tool("peer/bin/refract"), line)
    }

    fn run(&self, program: &Path, line: &str) -> Result<Ran> {
        if let Some(ran) = self.done.borrow().get(line) {
            return Ok(ran.clone());
        }
        let (peak, cache) = (
            self.folder.path().join("peak"),
            tempfile::tempdir_in(&self.folder)?,
        );
        let mut command = Command::new(tool("peer/bin/time"));
        command
            .args(["-q", "-f", "%M", "-o"])
            .args([&peak, program])
            .args(shlex::split(line).context("a quote is open")?);
        command
            .current_dir(&self.folder)
            .env("REFRACT_CACHE", cache.path())
            .env_remove("LLAMA_CPP_BIN_DIR");
        if program != Path::new(OURS) {
            command
                .env("LLAMA_CPP_BIN_DIR", tool("llama-9222/bin"))
                .env("REFRACT_LLAMA_EXTRA_FLAGS", format!("-t {}", self.threads));
        }
        let (seconds, output) = timed(|| Ok(command.output()?))?;
        let json: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        ensure!(
            output.status.success() || json["verdict"]["outcome"] == "fail",
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let ran = Ran {
            seconds,
            peak_bytes: 1024.0 * std::fs::read_to_string(peak)?.trim().parse::<f64>()?,
            json,
        };
        self.done.borrow_mut().insert(line.into(), ran.clone());
        Ok(ran)
    }
}
