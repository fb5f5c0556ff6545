//! Starting and ending processes, and what this one knows about itself.

#[cfg(target_os = "macos")]
use super::macos::own_threads;
use anyhow::Result;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

/// Says where a process keeps its temporary files.
pub const TEMPORARY_FOLDER_VARIABLE: &str = "TMPDIR";

/// Sets the name that a child sees as its first argument, and that process listings show.
pub fn set_program_name(command: &mut Command, name: &str) {
    command.arg0(name);
}

/// Puts a child in a process group of its own, out of reach of the terminal's Ctrl-C.
pub fn lead_own_group(command: &mut Command) {
    command.process_group(0);
}

/// As [`lead_own_group`]. On Linux the child also dies with the thread that starts it.
pub fn isolate(command: &mut Command) {
    lead_own_group(command);
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe, and the closure touches nothing else.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

/// Kills every process in the group that the process `leader` leads.
pub fn kill_group(leader: u32) {
    // SAFETY: it takes no pointers, and a group that is already gone only gives an error.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Whether a child was killed outright, by hand or by the system for lack of memory.
pub fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGKILL)
}

/// The running executable, even if a newer build has replaced its file.
pub fn this_program() -> Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    Ok(std::env::current_exe()?)
}

/// Sets a variable for Rust and C alike. Returns false if another thread might be reading it.
pub fn try_set_variable(name: &str, value: &str) -> bool {
    let is_only_thread = own_threads() == Some(1);
    if is_only_thread {
        // SAFETY: this is the only thread, and none can start but from it.
        unsafe { std::env::set_var(name, value) };
    }
    is_only_thread
}

#[cfg(not(target_os = "macos"))]
fn own_threads() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}

/// Ends this process without running llama.cpp's destructors under threads that still compute.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: it never returns.
    unsafe { libc::_exit(code) }
}
