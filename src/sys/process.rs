//! Starting and ending processes, this one included.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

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

/// Ends this process without running llama.cpp's destructors under threads that still compute.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: it never returns.
    unsafe { libc::_exit(code) }
}
