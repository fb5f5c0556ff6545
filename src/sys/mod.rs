//! The few system calls that the standard library has no safe form of.

#![allow(unsafe_code)]

use anyhow::Result;
use std::fs::File;
use std::process::Command;

pub fn kill_group(leader: u32) {
    // SAFETY: it takes no pointers, and a group that is already gone only gives an error.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Puts a child in a process group of its own. On Linux it also dies with the thread that starts it.
pub fn isolate(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    command.process_group(0);
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe, and the closure touches nothing else.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

/// Ends the process without running llama.cpp's destructors under threads that still compute.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: it never returns.
    unsafe { libc::_exit(code) }
}

/// A read-only view of a file, whose pages are read as they are touched.
pub fn map(file: &File) -> Result<memmap2::Mmap> {
    map_with(&memmap2::MmapOptions::new(), file)
}

/// As [`map`], and quicker for a file that is needed whole.
pub fn map_whole(file: &File) -> Result<memmap2::Mmap> {
    map_with(memmap2::MmapOptions::new().populate(), file)
}

fn map_with(options: &memmap2::MmapOptions, file: &File) -> Result<memmap2::Mmap> {
    // SAFETY: this crate replaces files by rename and never changes one in place.
    Ok(unsafe { options.map(file) }?)
}

/// From now on, allocating past this many bytes fails. Where the system has no such limit, nothing changes.
pub fn limit_own_memory(bytes: u64) {
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    let no_core_dump = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both limits outlive their calls.
    unsafe {
        libc::setrlimit(libc::RLIMIT_DATA, &limit);
        libc::setrlimit(libc::RLIMIT_CORE, &no_core_dump);
    }
}
