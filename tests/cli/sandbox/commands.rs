//! Runs refract in a sandbox. A `line` is what a user would type after `refract`.

use super::{Sandbox, assert_says};
use serde_json::Value;
use std::process::{Child, Command, Output, Stdio};

/// Flags that keep a run on `m.gguf` short.
pub const SHORT: &str = "-m m.gguf -t 1 -c 128 --at-ctx 256 --n-predict 8 --prompts prompts.txt";
/// A candidate whose damage is plain even on a tiny model.
pub const Q4: &str = "ctk=q4_0,ctv=q4_0";

/// Variables that would change what refract does, if the tests inherited them.
const UNWANTED_VARIABLES: [&str; 8] = [
    "REFRACT_ENDPOINT_KEY",
    "LLAMA_CPP_BIN_DIR",
    "GITHUB_STEP_SUMMARY",
    "REFRACT_BACKEND",
    "REFRACT_CONVERTER",
    "REFRACT_IMPORT_TYPE",
    "REFRACT_LLAMA_EXTRA_FLAGS",
    "REFRACT_API_KEY",
];

/// The exit codes that the manual promises.
pub mod exit {
    pub const DONE: i32 = 0;
    pub const FAILED: i32 = 1;
    pub const BAD_INPUT: i32 = 2;
    pub const INCONCLUSIVE: i32 = 3;
    pub const BROKE: i32 = 4;
    pub const INTERRUPTED: i32 = 130;
}

/// A finished command.
pub struct Ran {
    /// The exit code, or -1 if a signal ended it.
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

    /// Waits for a child, which must exit with `code`.
    #[track_caller]
    pub fn of_child(child: Child, code: i32) -> Self {
        let ran = Self::of(child.wait_with_output().unwrap());
        assert_eq!(ran.code, code, "{:.3000}\n{}", ran.stdout, ran.stderr);
        ran
    }

    /// What it printed, as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

impl Sandbox {
    /// The command for a line, not yet started.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        for name in UNWANTED_VARIABLES {
            command.env_remove(name);
        }
        command
            .args(shlex::split(line).unwrap())
            .current_dir(&self.folder)
            .env("REFRACT_CACHE", self.path("cache"))
            .envs(self.variables.clone());
        command
    }

    /// Runs a line that may exit with any code.
    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line).output().unwrap())
    }

    /// Runs a line that must exit with `code`.
    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(
            ran.code, code,
            "{line}\n{:.3000}\n{}",
            ran.stdout, ran.stderr
        );
        ran
    }

    /// Runs a line that must succeed.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> Ran {
        self.exits(exit::DONE, line)
    }

    /// Runs a line with `--json`. It must succeed.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.json_exiting(exit::DONE, line)
    }

    /// Runs a line with `--json`. It must exit with `code`.
    #[track_caller]
    pub fn json_exiting(&self, code: i32, line: &str) -> Value {
        self.exits(code, &format!("{line} --json")).json()
    }

    /// The record of a [`SHORT`] gate that must exit with `code`.
    #[track_caller]
    pub fn gate(&self, code: i32, flags: &str) -> Value {
        self.json_exiting(code, &format!("gate {SHORT} {flags}"))
    }

    /// Runs a line that must be refused as bad input, with a message that holds `cause`.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        assert_says(self.exits(exit::BAD_INPUT, line).stderr, cause);
    }

    /// Starts a command whose output is read when it has ended.
    pub fn spawn(&self, line: &str) -> Child {
        let mut command = self.command(line);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// Starts a command whose output is thrown away.
    pub fn spawn_silent(&self, line: &str) -> Child {
        let mut command = self.command(line);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().unwrap()
    }
}
