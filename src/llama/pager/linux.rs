//! The pager's calls to the system.

use super::intercept;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub fn open_uncached(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)
}

/// Asks once for the bytes from `offset` on. Returns how many came.
///
/// # Safety
/// The addresses must be writable.
pub unsafe fn read_into(file: &File, offset: u64, addresses: Range<usize>) -> io::Result<usize> {
    let target = addresses.start as *mut libc::c_void;
    // SAFETY: the caller's promise.
    let count = unsafe {
        libc::pread(
            file.as_raw_fd(),
            target,
            addresses.len(),
            offset as libc::off_t,
        )
    };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// Gives the memory behind `pages` back. They stay mapped.
///
/// # Safety
/// They must be whole pages of a paged model, which nothing uses.
pub unsafe fn discard(pages: &Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
}

/// Moves the memory behind `pages` to the address `target`. False if the system refuses.
/// Both ranges stay mapped either way.
///
/// # Safety
/// Both ranges must be whole pages of a paged model, which nothing uses.
pub unsafe fn move_pages(pages: &Range<usize>, target: usize) -> bool {
    let from = pages.start as *mut libc::c_void;
    let to = target as *mut libc::c_void;
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
    // SAFETY: the caller's promise.
    let moved_to = unsafe { libc::mremap(from, pages.len(), pages.len(), flags, to) };
    if moved_to == to {
        return true;
    }
    // SAFETY: the caller's promise. A failed move may have unmapped the target, so it is mapped
    // again.
    let mapped_at = unsafe { intercept::linux::map_empty(to, pages.len()) };
    assert!(
        mapped_at == to,
        "the system refuses to map the model's memory"
    );
    false
}
