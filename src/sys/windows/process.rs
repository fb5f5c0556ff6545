//! Starting and ending processes, and what this one knows about itself.

use super::job::{self, Limits};
use anyhow::Result;
use std::ffi::{CString, c_char, c_int};
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Once;
use windows_sys::Win32::Foundation::STATUS_NO_MEMORY;
use windows_sys::Win32::System::JobObjects::JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, GetCurrentProcess, TerminateProcess,
};

/// Says where a process keeps its temporary files.
pub const TEMPORARY_FOLDER_VARIABLE: &str = "TMP";

/// Windows lists a process by its file's name.
pub fn set_program_name(_: &mut Command, _: &str) {}

/// Puts a child in a process group of its own, out of reach of the console's Ctrl-C.
pub fn lead_own_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// As [`lead_own_group`]. The child also dies with this process.
pub fn isolate(command: &mut Command) {
    static TAKES_CHILDREN_ALONG: Once = Once::new();
    TAKES_CHILDREN_ALONG.call_once(|| {
        let mut limits = Limits::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        job::enter(&limits);
    });
    lead_own_group(command);
}

/// Kills the process `leader`, and all that it started.
pub fn kill_group(leader: u32) {
    // One that is already gone only gives an error.
    let _ = Command::new("taskkill")
        .args(["/T", "/F", "/PID", &leader.to_string()])
        .output();
}

/// Whether a child ended for lack of memory. A kill by hand cannot be told from an error.
pub fn was_killed(status: ExitStatus) -> bool {
    status.code() == Some(STATUS_NO_MEMORY)
}

/// The running executable, whose file Windows keeps from being replaced.
pub fn this_program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?)
}

unsafe extern "C" {
    fn _putenv_s(name: *const c_char, value: *const c_char) -> c_int;
}

/// Sets a variable for Rust and C alike: the C runtime keeps a copy of its own, and passes changes
/// on. Returns whether it could.
pub fn try_set_variable(name: &str, value: &str) -> bool {
    let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) else {
        return false;
    };
    // SAFETY: both are C strings, and the runtime locks its copy.
    unsafe { _putenv_s(name.as_ptr(), value.as_ptr()) == 0 }
}

/// Ends this process without running llama.cpp's destructors under threads that still compute.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: the handle is this process's own.
    unsafe { TerminateProcess(GetCurrentProcess(), code.cast_unsigned()) };
    unreachable!("a process outlived its own end")
}
