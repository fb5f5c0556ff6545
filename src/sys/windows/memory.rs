//! The size of a page, and limiting how much memory this process takes.

use super::job::{self, Limits};
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
};

/// The bytes in one page of memory, on every processor that Windows runs on.
pub fn page_size() -> usize {
    4096
}

/// From now on, allocating past this many bytes fails, and a crash opens no dialog.
pub fn limit_own_memory(bytes: u64) {
    let mut limits = Limits {
        ProcessMemoryLimit: bytes as usize,
        ..Limits::default()
    };
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_PROCESS_MEMORY | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    job::enter(&limits);
}
