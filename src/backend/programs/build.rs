//! Finds a build's programs and asks them what they accept. Version numbers are not trusted.

use super::process::{Finished, probe};
use crate::disk::folder_of;
use crate::disk::pinned::{self, PinnedFile};
use crate::wording::file_name;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

/// Where a release, an installation and a source tree keep the programs.
const PROGRAM_FOLDERS: [&str; 3] = ["", "bin", "build/bin"];
/// Names one more backend library for ggml to load.
const BACKEND_VARIABLE: &str = "GGML_BACKEND_PATH";

/// One of llama.cpp's programs, and what its help says that it accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The executable, and its subcommand if it is the single `llama` program.
    pub words: Vec<String>,
    /// Every spelling of every flag, with its dashes.
    pub flags: BTreeSet<String>,
    /// Whether `-fa` is followed by `on` or `off`. In older builds it stands alone.
    pub flash_attention_takes_value: bool,
    /// The KV cache types. Empty if the help does not list them.
    pub cache_types: Vec<String>,
}

/// A llama.cpp build: the programs that refract runs, and the files that identify it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub perplexity: Program,
    pub completion: Program,
    /// What the build calls itself, or `unknown`.
    pub version: String,
    /// The executables, and the llama and ggml libraries that they can load.
    pub files: Vec<PathBuf>,
    /// Those files and the paths that start the programs, so that a change to any is noticed.
    pub pins: Vec<PinnedFile>,
    /// One hash of all the `files`.
    pub sha256: String,
}

impl Build {
    /// Finds the build in `folder`, else on PATH. `environment` is the variant's own.
    pub fn find(folder: Option<&Path>, environment: &BTreeMap<String, String>) -> Result<Self> {
        let perplexity = Program::ask(locate(folder, &["perplexity"])?, environment)?;
        let completion = Program::ask(locate(folder, &["completion", "cli"])?, environment)?;
        let version = perplexity.version(environment)?;
        let executables = [perplexity.executable(), completion.executable()];

        let mut files = BTreeSet::new();
        for executable in executables {
            let resolved = std::fs::canonicalize(executable)?;
            files.extend(loaded_files(&resolved, environment));
        }
        let files = Vec::from_iter(files);
        let mut pins = PinnedFile::all(&files)?;
        let sha256 = pinned::joint_hash(&pins);
        // The programs are started by these paths, which may be links that are later pointed
        // elsewhere.
        pins.extend(PinnedFile::all(executables)?);
        Ok(Self {
            perplexity,
            completion,
            version,
            files,
            pins,
            sha256,
        })
    }

    pub fn is_on_path() -> bool {
        locate(None, &["perplexity"]).is_ok()
    }

    /// The accelerators that the build finds on this machine, given a variant's own `environment`.
    pub fn devices(&self, environment: &BTreeMap<String, String>) -> Result<Vec<String>> {
        let said = probe_with(&self.perplexity.words, "--list-devices", environment)?;
        let devices = pattern!(r"(?m)^  (\w+: .+?)(?: \(\d+ MiB.*)?$").captures_iter(&said.stdout);
        Ok(devices.map(|found| found[1].to_string()).collect())
    }
}

impl Program {
    /// Runs the program that `words` start, to read its help.
    fn ask(words: Vec<String>, environment: &BTreeMap<String, String>) -> Result<Self> {
        let said = probe_with(&words, "--help", environment)?;
        let help = format!("{}\n{}", said.stdout, said.stderr);
        let program = Self::from_help(words, &help);
        ensure!(
            program.accepts("-m"),
            said.explain("it printed no llama.cpp help; check that it runs on this machine")
        );
        Ok(program)
    }

    /// The program that `words` start, as the text of its `--help` describes it.
    pub fn from_help(words: Vec<String>, help: &str) -> Self {
        Self {
            words,
            flags: listed_flags(help),
            flash_attention_takes_value: pattern!(r"--flash-attn +(\[on|[A-Z]+ )").is_match(help),
            cache_types: listed_cache_types(help),
        }
    }

    /// Whether the help lists this exact spelling of a flag.
    pub fn accepts(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    /// The executable's file name, for messages.
    pub fn name(&self) -> String {
        file_name(self.executable())
    }

    fn executable(&self) -> &Path {
        Path::new(&self.words[0])
    }

    fn version(&self, environment: &BTreeMap<String, String>) -> Result<String> {
        let said = probe_with(&self.words, "--version", environment)?;
        let text = format!("{}\n{}", said.stderr, said.stdout);
        Ok(match pattern!(r"(?m)^version: (.+)$").captures(&text) {
            Some(found) => found[1].to_string(),
            None => "unknown".into(),
        })
    }
}

/// Runs the program that `words` start with one more argument.
fn probe_with(
    words: &[String],
    flag: &str,
    environment: &BTreeMap<String, String>,
) -> Result<Finished> {
    let mut command = words.to_vec();
    command.push(flag.into());
    probe(&command, environment)
}

/// A line of help opens with a flag's spellings: `-c,    --ctx-size N`.
fn listed_flags(help: &str) -> BTreeSet<String> {
    pattern!(r"(?m)^(?:--?[A-Za-z][\w.-]*(?:, +)?)+")
        .find_iter(help)
        .flat_map(|spellings| spellings.as_str().split(','))
        .map(|flag| flag.trim().to_string())
        .collect()
}

fn listed_cache_types(help: &str) -> Vec<String> {
    let allowed_values = pattern!(r"(?s)--cache-type-k TYPE.{0,200}?allowed values:([^(]+)");
    let Some(found) = allowed_values.captures(help) else {
        return Vec::new();
    };
    let names = found[1].split(',');
    names.map(|name| name.trim().to_lowercase()).collect()
}

/// The words that start a program. `names` are its current name, then any that it had before.
fn locate(folder: Option<&Path>, names: &[&str]) -> Result<Vec<String>> {
    let current_name = names[0];
    for searched in searched_folders(folder)? {
        for name in names {
            let separate = searched.join(format!("llama-{name}{EXE_SUFFIX}"));
            if separate.is_file() {
                return Ok(vec![separate.to_string_lossy().into()]);
            }
        }
        let single = searched.join(format!("llama{EXE_SUFFIX}"));
        if single.is_file() {
            return Ok(vec![single.to_string_lossy().into(), current_name.into()]);
        }
    }
    let place = match folder {
        Some(folder) => format!("in {}", folder.display()),
        None => "on PATH".into(),
    };
    bail!(
        "there is no llama-{current_name} {place}; \
         point --bin-dir or bin= at the folder with llama.cpp's programs"
    )
}

fn searched_folders(folder: Option<&Path>) -> std::io::Result<Vec<PathBuf>> {
    let Some(folder) = folder else {
        let path = std::env::var_os("PATH").unwrap_or_default();
        return Ok(std::env::split_paths(&path).collect());
    };
    PROGRAM_FOLDERS
        .iter()
        .map(|below| std::path::absolute(folder.join(below)))
        .collect()
}

/// The executable and every llama or ggml library that it may load. A kernel edit changes only a
/// library, and backends are opened at run time from beside the others.
fn loaded_files(executable: &Path, environment: &BTreeMap<String, String>) -> BTreeSet<PathBuf> {
    let mut paths = vec![executable.to_path_buf()];
    for folder in library_folders(executable, environment) {
        let Ok(entries) = folder.read_dir() else {
            continue;
        };
        let files = entries.flatten().map(|entry| entry.path());
        paths.extend(files.filter(|path| is_llama_library(path)));
    }
    if let Some(backend) = environment.get(BACKEND_VARIABLE) {
        paths.push(backend.into());
    } else if let Some(inherited) = std::env::var_os(BACKEND_VARIABLE) {
        paths.push(inherited.into());
    }
    paths
        .into_iter()
        .filter_map(|path| std::fs::canonicalize(path).ok())
        .filter(|path| path.is_file())
        .collect()
}

fn library_folders(executable: &Path, environment: &BTreeMap<String, String>) -> BTreeSet<PathBuf> {
    // Systems without ldd keep libraries beside the program or in ../lib.
    let beside = folder_of(executable);
    let mut folders = BTreeSet::from([beside.into(), beside.join("../lib")]);

    let ldd = ["ldd".into(), executable.to_string_lossy().into()];
    if let Ok(said) = probe(&ldd, environment) {
        for linked in pattern!(r"(?m)=> (.+) \(0x").captures_iter(&said.stdout) {
            let library = Path::new(&linked[1]);
            if is_llama_library(library) {
                folders.insert(folder_of(library).into());
            }
        }
    }
    folders
}

fn is_llama_library(path: &Path) -> bool {
    pattern!(r"^(lib)?(llama|ggml).*\.(so|dylib|dll|metal|metallib)(\.|$)|\.metallib$")
        .is_match(&file_name(path))
}
