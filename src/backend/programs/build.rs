//! Finds a build's programs and asks them what they accept. Version numbers are not trusted.

use super::process::probe;
use crate::disk::pinned::{self, PinnedFile};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The executable, and its subcommand if it is the single `llama` program.
    pub words: Vec<String>,
    pub flags: BTreeSet<String>,
    pub flash_attention_takes_value: bool,
    /// Empty if the help does not list them.
    pub cache_types: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub perplexity: Program,
    pub completion: Program,
    pub version: String,
    /// The executables, and the llama and ggml libraries that they can load.
    pub files: Vec<PathBuf>,
    pub pins: Vec<PinnedFile>,
    pub sha256: String,
}

impl Build {
    /// Looks in `folder`, else on PATH. `environment` is the variant's own.
    pub fn find(folder: Option<&Path>, environment: &BTreeMap<String, String>) -> Result<Self> {
        let folders: Vec<PathBuf> = match folder {
            Some(folder) => ["", "bin", "build/bin"]
                .iter()
                .map(|below| std::path::absolute(folder.join(below)))
                .collect::<Result<_, _>>()?,
            None => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
        };
        let locate = |names: &[&str]| {
            let separate = names.iter().map(|name| (format!("llama-{name}"), None));
            let candidates: Vec<_> = separate
                .chain([("llama".to_string(), Some(names[0].to_string()))])
                .collect();
            let found = folders
                .iter()
                .flat_map(|folder| {
                    candidates
                        .iter()
                        .map(|(file, subcommand)| (folder.join(file), subcommand))
                })
                .find(|(path, _)| path.is_file());
            let (path, subcommand) = found.with_context(|| {
                let place = folder.map_or("on PATH".into(), |folder| format!("in {}", folder.display()));
                format!("there is no llama-{} {place}; point --bin-dir or bin= at the folder with llama.cpp's programs", names[0])
            })?;
            Program::ask(
                [path.to_string_lossy().into()]
                    .into_iter()
                    .chain(subcommand.clone())
                    .collect(),
                environment,
            )
        };
        let (perplexity, completion) = (locate(&["perplexity"])?, locate(&["completion", "cli"])?);

        let said = probe(
            &[&perplexity.words[..], &["--version".into()]].concat(),
            environment,
        )?;
        let version = crate::pattern!(r"(?m)^version: (.+)$")
            .captures(&format!("{}\n{}", said.stderr, said.stdout))
            .map(|found| found[1].to_string());
        let mut files = BTreeSet::new();
        for program in [&perplexity, &completion] {
            files.extend(loaded_files(
                &std::fs::canonicalize(&program.words[0])?,
                environment,
            ));
        }
        let files = Vec::from_iter(files);
        let mut pins = PinnedFile::all(&files)?;
        let sha256 = pinned::joint_hash(&pins);
        // The programs are started by these paths, which may be links that are later pointed elsewhere.
        pins.extend(PinnedFile::all([
            &perplexity.words[0],
            &completion.words[0],
        ])?);
        Ok(Self {
            perplexity,
            completion,
            version: version.unwrap_or("unknown".into()),
            sha256,
            pins,
            files,
        })
    }

    /// The accelerators that the build finds on this machine, given a variant's own `environment`.
    pub fn devices(&self, environment: &BTreeMap<String, String>) -> Result<Vec<String>> {
        let said = probe(
            &[&self.perplexity.words[..], &["--list-devices".into()]].concat(),
            environment,
        )?;
        Ok(crate::pattern!(r"(?m)^  (\w+: .+?)(?: \(\d+ MiB.*)?$")
            .captures_iter(&said.stdout)
            .map(|found| found[1].to_string())
            .collect())
    }
}

impl Program {
    fn ask(words: Vec<String>, environment: &BTreeMap<String, String>) -> Result<Self> {
        let said = probe(&[&words[..], &["--help".into()]].concat(), environment)?;
        let program = Self::from_help(words, &format!("{}\n{}", said.stdout, said.stderr));
        ensure!(
            program.accepts("-m"),
            said.explain("it printed no llama.cpp help; check that it runs on this machine")
        );
        Ok(program)
    }

    pub fn from_help(words: Vec<String>, help: &str) -> Self {
        let openings = crate::pattern!(r"(?m)^(?:--?[A-Za-z][\w.-]*(?:, +)?)+").find_iter(help);
        let types = crate::pattern!(r"(?s)--cache-type-k TYPE.{0,200}?allowed values:([^(]+)")
            .captures(help);
        Self {
            words,
            flags: openings
                .flat_map(|opening| opening.as_str().split(','))
                .map(|flag| flag.trim().to_string())
                .collect(),
            flash_attention_takes_value: crate::pattern!(r"--flash-attn +(\[on|[A-Z]+ )")
                .is_match(help),
            cache_types: types.map_or(Vec::new(), |found| {
                found[1]
                    .split(',')
                    .map(|name| name.trim().to_lowercase())
                    .collect()
            }),
        }
    }

    pub fn accepts(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    pub fn name(&self) -> String {
        crate::wording::file_name(Path::new(&self.words[0]))
    }
}

/// A kernel edit changes only a library, and backends are opened at run time from beside the others.
fn loaded_files(executable: &Path, environment: &BTreeMap<String, String>) -> BTreeSet<PathBuf> {
    let is_ours = |path: &Path| {
        crate::pattern!(r"^(lib)?(llama|ggml).*\.(so|dylib|metal|metallib)(\.|$)|\.metallib$")
            .is_match(&crate::wording::file_name(path))
    };
    // Systems without ldd keep libraries beside the program or in ../lib.
    let linked = probe(
        &["ldd".into(), executable.to_string_lossy().into()],
        environment,
    )
    .map(|said| said.stdout)
    .unwrap_or_default();
    let linked = crate::pattern!(r"(?m)=> (.+) \(0x")
        .captures_iter(&linked)
        .map(|found| PathBuf::from(&found[1]))
        .filter(|path| is_ours(path));
    let beside = crate::disk::folder_of(executable);
    let folders: BTreeSet<PathBuf> = linked
        .map(|library| crate::disk::folder_of(&library).into())
        .chain([beside.into(), beside.join("../lib")])
        .collect();
    let libraries = folders
        .iter()
        .filter_map(|folder| folder.read_dir().ok())
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| is_ours(path));
    let backend = environment
        .get("GGML_BACKEND_PATH")
        .map(PathBuf::from)
        .or(std::env::var_os("GGML_BACKEND_PATH").map(PathBuf::from));
    libraries
        .chain(backend)
        .chain([executable.into()])
        .filter_map(|path| std::fs::canonicalize(path).ok())
        .filter(|path| path.is_file())
        .collect()
}
