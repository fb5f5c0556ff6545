//! Mapping files into memory, and limiting how much memory this process takes.

use anyhow::Result;
use memmap2::{Mmap, MmapOptions};
use std::fs::File;

/// A read-only view of a file, whose pages are read as they are touched.
pub fn map(file: &File) -> Result<Mmap> {
    map_with(&MmapOptions::new(), file)
}

/// As [`map`], and quicker for a file that is needed whole.
pub fn map_whole(file: &File) -> Result<Mmap> {
    map_with(MmapOptions::new().populate(), file)
}

fn map_with(options: &MmapOptions, file: &File) -> Result<Mmap> {
    // SAFETY: this crate replaces files by rename and never changes one in place.
    let view = unsafe { options.map(file) }?;
    Ok(view)
}

/// The bytes in one page of memory.
pub fn page_size() -> usize {
    // SAFETY: it takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// From now on, allocating past this many bytes fails, and a crash leaves no core dump.
/// Where the system has no such limit, nothing changes.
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
