//! The size of a page, and limiting how much memory this process takes.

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
