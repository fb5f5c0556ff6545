//! All that differs by platform, behind safe functions. Only Unix is implemented.

#![allow(unsafe_code)]

mod files;
mod memory;
mod process;

pub use files::{bytes_on_disk, symlink};
pub use memory::{limit_own_memory, map, map_whole};
pub use process::{exit_now, isolate, kill_group, lead_own_group, set_program_name, was_killed};
