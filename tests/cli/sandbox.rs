//! A folder with a tiny model and a cache of its own, in which commands run.

use refract::internals::model::ModelFile;
use refract::internals::model::gguf::{Header, Metadata, Writer};
pub use refract::internals::model::tiny::{Family, Tiny};
use serde_json::Value;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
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
    pub fn of(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn of_child(child: Child, code: i32) -> Self {
        let ran = Self::of(child.wait_with_output().unwrap());
        assert_eq!(ran.code, code, "{:.3000}\n{}", ran.stdout, ran.stderr);
        ran
    }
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
    value
        .as_f64()
        .or(value["value"].as_f64())
        .unwrap_or_else(|| panic!("not a number: {value}"))
}

pub fn mean_kld(record: &Value, candidate: usize) -> f64 {
    number(&record["candidates"][candidate]["kld"]["mean"])
}

/// The tokens that the first candidate was scored on, for a run with `--per-token`.
pub fn scored_text(record: &Value) -> String {
    let tokens = record["candidates"][0]["kld"]["per_token"]
        .as_array()
        .unwrap();
    tokens
        .iter()
        .map(|token| token["text"].as_str().unwrap())
        .collect()
}

/// About `bytes` of English that does not repeat itself.
pub fn prose(bytes: usize) -> String {
    let text = refract::internals::input::corpus::embedded_text();
    text[..text.floor_char_boundary(bytes)].into()
}

pub fn chat(question: &str, answer: &str) -> Value {
    serde_json::json!({ "messages": [
        { "role": "user", "content": question },
        { "role": "assistant", "content": answer },
    ] })
}

#[track_caller]
pub fn assert_never_says(text: impl ToString, part: &str) {
    assert!(
        !text.to_string().contains(part),
        "`{part}` is in: {}",
        text.to_string()
    );
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    assert!(
        text.to_string().contains(part),
        "`{part}` is not in: {}",
        text.to_string()
    );
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(90),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(Tiny::default())
    }

    pub fn with(model: Tiny) -> Self {
        let sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        sandbox.model("m", model);
        sandbox.write(
            "prompts.txt",
            "What is a big house?\nName three rivers, please.\nWrite a short poem.\n",
        );
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn model(&self, name: &str, model: Tiny) -> String {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        model
            .write(self.folder.path(), name)
            .unwrap()
            .display()
            .to_string()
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

    /// A copy of `m.gguf` with other metadata.
    pub fn with_header(&self, name: &str, edit: impl FnOnce(&mut Metadata)) {
        let source = self.bytes("m.gguf");
        let mut header = Header::read(&self.path("m.gguf")).unwrap();
        edit(&mut header.metadata);
        let file = std::fs::File::create(self.path(name)).unwrap();
        let writer = Writer::start(&file, &header.metadata, header.tensors.clone()).unwrap();
        for tensor in &header.tensors {
            let data = &source[tensor.offset as usize..][..tensor.bytes as usize];
            writer.write(&tensor.name, 0, data).unwrap();
        }
    }

    pub fn write_lines(&self, name: &str, lines: impl IntoIterator<Item = Value>) {
        self.write(
            name,
            lines
                .into_iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
        );
    }

    /// The names in a folder, in order.
    pub fn listing(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        refract::internals::disk::write(&self.path(name), contents).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        // Through a child: a file that this process had open for writing could be busy in a fork of it.
        self.write("script.txt", format!("#!/bin/sh\n{body}\n"));
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        assert!(
            Command::new("cp")
                .args([self.path("script.txt"), self.path(name)])
                .status()
                .unwrap()
                .success()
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
        files
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "entry")
            })
            .collect()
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
        let ran = Ran::of(self.command(line).output().unwrap());
        assert_eq!(
            ran.code, code,
            "{line}\n{:.3000}\n{}",
            ran.stdout, ran.stderr
        );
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

    /// Starts a command whose output is read when it has ended.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(line)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Whether any process that names this folder is alive.
    pub fn has_processes(&self) -> bool {
        let listing = Command::new("ps")
            .args(["-axww", "-o", "args="])
            .output()
            .unwrap()
            .stdout;
        String::from_utf8_lossy(&listing).contains(self.folder.path().to_str().unwrap())
    }
}
