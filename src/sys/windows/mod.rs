//! Windows.

pub mod files;
mod job;
pub mod memory;
pub mod process;
