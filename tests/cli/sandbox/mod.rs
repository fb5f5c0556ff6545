//! A folder with a tiny model and a cache of its own, in which commands run, and all else that the
//! tests share.

mod assertions;
mod commands;
pub mod http;
mod inputs;
mod models;
mod processes;
mod records;

pub use assertions::*;
pub use commands::*;
pub use inputs::*;
pub use models::*;
pub use processes::*;
pub use records::*;

use refract::internals::disk;
use serde_json::Value;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

const PROMPTS: &str = "What is a big house?\nName three rivers, please.\nWrite a short poem.\n";

/// A temporary folder that starts with the model `m.gguf` and three prompts in `prompts.txt`.
/// Every name of a file is relative to it.
pub struct Sandbox {
    folder: tempfile::TempDir,
    /// Environment variables for its commands. Of two with one name, the later holds.
    pub variables: Vec<(&'static str, String)>,
    /// The refract that its commands run.
    pub program: PathBuf,
}

impl Sandbox {
    /// A sandbox whose `m.gguf` is the default tiny model.
    pub fn new() -> Self {
        Self::with(Tiny::default())
    }

    /// A sandbox whose `m.gguf` is this model.
    pub fn with(model: Tiny) -> Self {
        let sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
            program: env!("CARGO_BIN_EXE_refract").into(),
        };
        sandbox.model("m", model);
        sandbox.write("prompts.txt", PROMPTS);
        sandbox
    }

    /// Sets an environment variable for the commands that follow.
    pub fn set_variable(&mut self, name: &'static str, value: impl AsRef<OsStr>) {
        let value = value.as_ref().to_str().unwrap();
        self.variables.push((name, value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes the folders that the file `name` lies in.
    pub fn make_parents(&self, name: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        disk::write(&self.path(name), contents).unwrap();
    }

    /// Writes a JSONL file.
    pub fn write_lines(&self, name: &str, lines: impl IntoIterator<Item = Value>) {
        let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
        self.write(name, text);
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, body: &str) {
        let path = self.path(name);
        self.make_parents(name);
        // `cp` makes the file: had this process opened it for writing, a fork on another thread
        // could still hold it open, and running it would fail as busy.
        self.write("script.txt", format!("#!/bin/sh\n{body}\n"));
        assert_succeeds(Command::new("cp").arg(self.path("script.txt")).arg(&path));
        assert_succeeds(Command::new("chmod").arg("755").arg(&path));
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    /// The names in a folder, sorted. A folder that does not exist has none.
    pub fn listing(&self, folder: &str) -> Vec<String> {
        let Ok(entries) = self.path(folder).read_dir() else {
            return Vec::new();
        };
        let mut names: Vec<String> = entries
            .flatten()
            .map(|entry| entry.file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The entries that runs have put in the store so far.
    pub fn stored(&self) -> Vec<PathBuf> {
        walkdir::WalkDir::new(self.path("cache/store"))
            .into_iter()
            .flatten()
            .map(walkdir::DirEntry::into_path)
            .filter(|path| path.extension() == Some(OsStr::new("entry")))
            .collect()
    }
}
