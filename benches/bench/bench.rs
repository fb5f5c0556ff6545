//! Runs refract and its peers in one folder, and measures their time and memory.

use crate::ratio::timed;
use anyhow::{Context, Result, ensure};
use refract::internals::model::{self, ModelFile};
use refract::internals::{llama, sys};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const DENSE: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
pub const MOE: &str = "hf:ibm-granite/granite-3.1-1b-a400m-instruct";
/// The candidate of most rows.
pub const Q4: &str = "ctk=q4_0,ctv=q4_0";
pub const MIB: f64 = 1_048_576.0;
pub const OURS: &str = env!("CARGO_BIN_EXE_refract");

/// A finished command.
#[derive(Clone)]
pub struct Ran {
    pub seconds: f64,
    /// The peak memory of its largest process.
    pub peak_bytes: f64,
    /// What it printed, or null if that was not JSON.
    pub json: Value,
}

impl Ran {
    /// What a run's record says of its work.
    pub fn effort(&self) -> String {
        let provenance = &self.json["provenance"];
        format!(
            "{} passes, {} loads, {:.1} s",
            provenance["chunk_passes"], provenance["model_loads"], self.seconds
        )
    }
}

/// The folder and the thread count that all rows share.
pub struct Bench {
    pub threads: usize,
    folder: tempfile::TempDir,
    /// Several rows need the same command line, which runs only once.
    finished: RefCell<HashMap<String, Ran>>,
}

/// A path inside the folder that `make bench` installs its tools in.
pub fn tool(path: &str) -> PathBuf {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    project.join(".tools").join(path)
}

pub fn number(value: &Value) -> Result<f64> {
    value
        .as_f64()
        .with_context(|| format!("{value} is not a number"))
}

impl Bench {
    /// Also prints what machine this is.
    pub fn new() -> Result<Self> {
        let threads = sys::usable_physical_cores();
        let hardware = llama::hardware()?;
        let features = llama::cpu_features()?.join(" ");
        println!("{hardware}; {threads} threads; {features}");
        Ok(Self {
            threads,
            // Not in /tmp, which may be memory.
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
            finished: RefCell::default(),
        })
    }

    /// The folder in which commands run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file for commands to read.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(std::fs::write(self.folder().join(name), contents)?)
    }

    /// The file that `CORPUS` names, or else WikiText-2.
    pub fn corpus(&self) -> Result<PathBuf> {
        match std::env::var_os("CORPUS") {
            Some(path) if !path.is_empty() => Ok(std::fs::canonicalize(path)?),
            _ => Ok(duct::cmd!(OURS, "fetch").read()?.into()),
        }
    }

    /// Downloads and quantizes a model, once: the result stays in the user's own cache.
    pub fn model(&self, name: &str, quant: Option<&str>) -> Result<ModelFile> {
        let mut words = vec!["fetch", name];
        if let Some(quant) = quant {
            words.extend(["--quant", quant]);
        }
        let path = duct::cmd(OURS, words).read()?;
        model::locate(&path)
    }

    /// Runs refract, with an empty store.
    pub fn ours(&self, line: &str) -> Result<Ran> {
        self.run_once(OURS.as_ref(), line)
    }

    /// Runs llama.cpp's llama-perplexity.
    pub fn perplexity(&self, line: &str) -> Result<Ran> {
        self.run_once(&tool("llama-9222/bin/llama-perplexity"), line)
    }

    /// Runs the Python REFRACT.
    pub fn python(&self, line: &str) -> Result<Ran> {
        self.run_once(&tool("peer/bin/refract"), line)
    }

    fn run_once(&self, program: &Path, line: &str) -> Result<Ran> {
        if let Some(ran) = self.finished.borrow().get(line) {
            return Ok(ran.clone());
        }
        let ran = self.run(program, line)?;
        self.finished.borrow_mut().insert(line.into(), ran.clone());
        Ok(ran)
    }

    /// Runs any program, with an empty store.
    pub fn run(&self, program: &Path, line: &str) -> Result<Ran> {
        let peak_file = self.folder().join("peak");
        let empty_cache = tempfile::tempdir_in(self.folder())?;
        let mut command = self.under_gnu_time(program, &peak_file);
        command.args(shlex::split(line).context("a quote is open")?);
        command.env("REFRACT_CACHE", empty_cache.path());

        let run = timed(|| Ok(command.output()?))?;
        let output = run.value;
        let json: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let is_failed_gate = json["verdict"]["outcome"] == "fail";
        ensure!(
            output.status.success() || is_failed_gate,
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let peak_kib: f64 = std::fs::read_to_string(peak_file)?.trim().parse()?;
        Ok(Ran {
            seconds: run.seconds,
            peak_bytes: 1024.0 * peak_kib,
            json,
        })
    }

    /// A command that runs `program`, and then writes its peak memory in KiB to `peak_file`.
    fn under_gnu_time(&self, program: &Path, peak_file: &Path) -> Command {
        let mut command = Command::new(tool("peer/bin/time"));
        command.args(["-q", "-f", "%M", "-o"]).arg(peak_file);
        command.arg(program).current_dir(self.folder());
        let is_peer = program.starts_with(tool(""));
        if is_peer {
            command.env("LLAMA_CPP_BIN_DIR", tool("llama-9222/bin"));
            command.env("REFRACT_LLAMA_EXTRA_FLAGS", format!("-t {}", self.threads));
        } else {
            command.env_remove("LLAMA_CPP_BIN_DIR");
        }
        command
    }
}
