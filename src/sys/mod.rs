//! What differs by platform, behind safe functions. Only Unix is implemented.
//!
//! Two such things lie in `llama/` instead, beside the pointers that make them sound: the pager's
//! reads and page moves, and the linker wraps in `environment`, `scheduler` and `pager::intercept`.

#![allow(unsafe_code)]

mod files;
mod memory;
mod process;
mod signals;

pub use files::{FileStatus, bytes_on_disk, c_path, is_device_fault, leave_to_umask, symlink};
pub use memory::{limit_own_memory, map, map_whole, page_size};
pub use process::{
    exit_now, is_only_thread, isolate, kill_group, lead_own_group, set_program_name, this_program,
    usable_physical_cores, was_killed,
};
pub use signals::raise_on_stop_signal;

/// Whether `build.rs` has the linker send some of llama.cpp's calls to this crate's wrappers.
pub const HAS_LINKER_WRAPS: bool = cfg!(target_os = "linux");
