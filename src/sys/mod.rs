//! What differs by platform, behind safe functions. `unix/` and `windows/` have the same ones.
//!
//! Two such things lie in `llama/` instead, beside the pointers that make them sound: the pager's
//! reads and page moves, and the linker wraps in `environment` and `pager::intercept`.

#![allow(unsafe_code)]

mod mapping;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod platform;
mod signals;
mod status;

pub use mapping::{map, map_whole};
pub use platform::files::{
    bytes_on_disk, c_path, is_device_fault, leave_to_umask, lock, symlink, try_lock,
};
pub use platform::memory::{limit_own_memory, page_size};
pub use platform::process::{
    TEMPORARY_FOLDER_VARIABLE, exit_now, isolate, kill_group, lead_own_group, set_program_name,
    this_program, try_set_variable, was_killed,
};
pub use signals::raise_on_stop_signal;
pub use status::FileStatus;

/// Whether `build/main.rs` has the linker send some of llama.cpp's calls to this crate's wrappers.
pub const HAS_LINKER_WRAPS: bool = cfg!(target_os = "linux");

/// The physical cores, as far as this process may use them. llama.cpp's threads wait for the
/// slowest, so Apple's efficiency cores are left out.
pub fn usable_physical_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    #[cfg(target_os = "macos")]
    if let Some(cores) = platform::macos::performance_cores() {
        return cores.clamp(1, allowed);
    }
    match sysinfo::System::physical_core_count() {
        Some(cores) => cores.clamp(1, allowed),
        None => allowed,
    }
}
