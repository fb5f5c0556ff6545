//! A folder with a tiny model and a cache of its own, in which commands run.

use refract::internals::model::ModelFile;
pub use refract::internals::model::tiny::{Family, Tiny};
use serde_json::Value;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// Flags that keep a run on `m.gguf` short.
pub const SHORT: &str = "-m m.gguf -t 1 -c 128 --at-ctx 256 --n-predict 8 --prompts prompts.txt";
pub const Q4: &str = "ctk=q4_0,ctv=q4_0";

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(project("tests/fixtures").join(name)).unwrap()
}

pub fn fixture_text(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().or(value["value"].as_f64()).unwrap_or_else(|| panic!("not a number: {value}"))
}

pub fn mean_kld(record: &Value, candidate: usize) -> f64 {
    number(&record["candidates"][candidate]["kld"]["mean"])
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "`{part}` is not in: {}", text.to_string());
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(90), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(Tiny::default())
    }

    pub fn with(model: Tiny) -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        sandbox.model("m", model);
        sandbox
            .write("prompts.txt", "What is a big house?\nName three rivers, please.\nWrite a short poem.\n");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn model(&self, name: &str, model: Tiny) -> String {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        model.write(self.folder.path(), name).unwrap().display().to_string()
    }

    /// A copy of `m.gguf` with NaN in one tensor.
    pub fn poisoned(&self, name: &str, tensor: &str) {
        self.overwritten(name, tensor, 0xff);
    }

    /// A copy of `m.gguf` in which the first 512 bytes of one tensor are `byte`.
    pub fn overwritten(&self, name: &str, tensor: &str, byte: u8) {
        self.write(name, self.bytes("m.gguf"));
        let offset = ModelFile::open(&self.path(name))
            .unwrap()
            .tensors()
            .find(|found| found.name == tensor)
            .unwrap()
            .offset;
        std::fs::OpenOptions::new()
            .write(true)
            .open(self.path(name))
            .unwrap()
            .write_all_at(&[byte; 512], offset)
            .unwrap();
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        refract::internals::disk::write(&self.path(name), contents).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        // Through a child: a file that this process had open for writing could be busy in a fork of it.
        self.write("script.txt", format!("#!/bin/sh\n{body}\n"));
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        assert!(
            Command::new("cp").args([self.path("script.txt"), self.path(name)]).status().unwrap().success()
        );
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn stored(&self) -> Vec<PathBuf> {
        let files = walkdir::WalkDir::new(self.path("cache/store"))
            .into_iter()
            .flatten()
            .map(walkdir::DirEntry::into_path);
        files.filter(|path| path.extension().is_some_and(|extension| extension == "entry")).collect()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_refract"));
        for name in [
            "LLAMA_CPP_BIN_DIR",
            "GITHUB_STEP_SUMMARY",
            "REFRACT_BACKEND",
            "REFRACT_LLAMA_EXTRA_FLAGS",
            "REFRACT_API_KEY",
        ] {
            command.env_remove(name);
        }
        command
            .args(shlex::split(line).unwrap())
            .current_dir(&self.folder)
            .env("REFRACT_CACHE", self.path("cache"))
            .envs(self.variables.clone());
        command
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let ran = Ran { code: output.status.code().unwrap_or(-1), stdout, stderr };
        assert_eq!(ran.code, code, "{line}\n{:.3000}\n{}", ran.stdout, ran.stderr);
        ran
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.exits(0, &format!("{line} --json")).json()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        assert_says(self.exits(2, line).stderr, cause);
    }

    /// Whether any process that names this folder is alive.
    pub fn has_processes(&self) -> bool {
        let listing = Command::new("ps").args(["-axww", "-o", "args="]).output().unwrap().stdout;
        String::from_utf8_lossy(&listing).contains(self.folder.path().to_str().unwrap())
    }
}
