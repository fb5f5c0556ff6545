//! Watching and signalling processes that are still running.

use super::{Ran, Sandbox};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// Long enough for a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);
const POLLING_INTERVAL: Duration = Duration::from_millis(5);

/// Fails if the condition does not come true in good time.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(POLLING_INTERVAL);
    }
}

/// Runs a program other than refract.
#[track_caller]
pub fn assert_succeeds(command: &mut Command) {
    let status = command.status().unwrap();
    assert!(status.success(), "{command:?} ended with {status}");
}

/// Sends a signal such as `INT` or `KILL`.
pub fn signal(process: u32, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert_succeeds(Command::new("sh").args(["-c", &kill]));
}

/// The process id of a run's worker, while it has exactly one.
pub fn worker_of(run: &Child) -> Option<u32> {
    let mut pgrep = Command::new("pgrep");
    pgrep.args(["-P", &run.id().to_string()]);
    let children = Ran::of(pgrep.output().unwrap()).stdout;
    children.trim().parse().ok()
}

impl Sandbox {
    /// Whether any process that names this folder is alive.
    pub fn has_processes(&self) -> bool {
        let mut ps = Command::new("ps");
        let listing = ps.args(["-axww", "-o", "args="]).output().unwrap().stdout;
        let folder = self.folder.path().to_str().unwrap();
        String::from_utf8_lossy(&listing).contains(folder)
    }
}
