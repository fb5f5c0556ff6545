//! A real Slurm of one node, on loopback.

use crate::sandbox::{Ran, Sandbox, assert_succeeds, project};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Not the port of `make slurm-start`, so that both can run.
const PORT: &str = "26917";

/// The running daemons. Dropping it stops them.
pub struct Cluster {
    folder: PathBuf,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.script("stop").status();
    }
}

impl Cluster {
    /// Starts it, and points the sandbox's commands at it. Fails if Slurm is not installed.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let cluster = Self {
            folder: sandbox.path("slurm"),
        };
        assert_succeeds(cluster.script("start").arg(PORT).stdout(Stdio::null()));
        sandbox.set_variable("SLURM_CONF", cluster.config());
        cluster
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(project("scripts/slurm"));
        command.arg(action).arg(&self.folder);
        command
    }

    fn config(&self) -> PathBuf {
        self.folder.join("slurm.conf")
    }

    /// What one of Slurm's own programs prints.
    fn ask(&self, program: &str, words: &[&str]) -> String {
        let mut command = Command::new(program);
        command.args(words).env("SLURM_CONF", self.config());
        Ran::of(command.output().unwrap()).stdout
    }

    /// How many tasks wait or run.
    pub fn queued(&self) -> usize {
        let tasks = self.ask("squeue", &["--noheader", "--array"]);
        tasks.lines().count()
    }

    /// Cancels the task of a sweep's last cell, as an administrator might.
    pub fn cancel_last_cell(&self) {
        let ids_of_cells = [
            "--noheader",
            "--array",
            "--name=refract-cells",
            "--format=%i",
        ];
        let ids = self.ask("squeue", &ids_of_cells);
        self.ask("scancel", &[ids.lines().max().unwrap()]);
    }
}
