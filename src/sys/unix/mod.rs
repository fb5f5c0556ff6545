//! Linux and macOS.

pub mod files;
#[cfg(target_os = "macos")]
pub mod macos;
pub mod memory;
pub mod process;
