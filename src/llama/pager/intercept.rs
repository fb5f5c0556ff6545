//! Hands llama.cpp empty memory in place of its file mappings, while a model loads.
//!
//! On Linux, `build/main.rs` has the linker send `mmap` and `munmap` here. Elsewhere nothing changes.

use anyhow::{Result, ensure};
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;

/// llama.cpp gives back a file's two ends, or all of it if the load fails.
const HOLES_PER_FILE: usize = 4;

/// What llama.cpp mapped and unmapped while a model loaded.
#[derive(Default)]
pub struct Mappings {
    /// The addresses given out, one range for each file, in the order in which they were asked for.
    pub regions: Vec<Range<usize>>,
    /// The parts that llama.cpp gave back, because no tensor that it uses lies there.
    pub holes: Vec<Range<usize>>,
    /// Whether one of the lists had no room for a range.
    overflowed: bool,
}

impl Mappings {
    /// Whether llama.cpp gave back any of these addresses.
    pub fn overlaps_hole(&self, addresses: &Range<usize>) -> bool {
        self.holes
            .iter()
            .any(|hole| hole.start < addresses.end && addresses.start < hole.end)
    }
}

thread_local! {
    /// The mappings so far, while a model loads on this thread. It has no destructor, since threads
    /// also map and unmap their stacks while they start and end.
    static SEEN: RefCell<ManuallyDrop<Option<Mappings>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Runs `work`, which is expected to map that many `files`, and gives it empty memory for each.
pub fn during<T>(files: usize, work: impl FnOnce() -> T) -> Result<(T, Mappings)> {
    // The wrappers must not allocate, since an allocator may call them in turn.
    let empty = Mappings {
        regions: Vec::with_capacity(files),
        holes: Vec::with_capacity(HOLES_PER_FILE * files),
        overflowed: false,
    };
    SEEN.with_borrow_mut(|seen| **seen = Some(empty));
    let result = work();
    let mappings = SEEN.with_borrow_mut(|seen| seen.take()).unwrap_or_default();
    ensure!(
        !mappings.overflowed,
        "llama.cpp mapped more than this model's files, so it cannot be paged"
    );
    Ok((result, mappings))
}

#[cfg(target_os = "linux")]
pub mod linux {
    use super::{Mappings, SEEN};
    use libc::{c_int, c_void, off_t};
    use std::ops::Range;

    unsafe extern "C" {
        fn __real_mmap(
            at: *mut c_void,
            length: usize,
            protection: c_int,
            flags: c_int,
            file: c_int,
            offset: off_t,
        ) -> *mut c_void;
        fn __real_munmap(at: *mut c_void, length: usize) -> c_int;
    }

    /// Maps memory that takes no room until it is written: at `at`, or anywhere if that is null.
    ///
    /// # Safety
    /// With `at` not null, nothing may rely on what was mapped there.
    pub unsafe fn map_empty(at: *mut c_void, length: usize) -> *mut c_void {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let mut flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        if !at.is_null() {
            flags |= libc::MAP_FIXED;
        }
        let no_file = -1;
        // SAFETY: the caller's promise.
        let start = unsafe { __real_mmap(at, length, protection, flags, no_file, 0) };
        // Huge pages would keep evicted experts in memory with their neighbours.
        // SAFETY: this advice changes no contents, and after a failed mapping only gives an error.
        unsafe { libc::madvise(start, length, libc::MADV_NOHUGEPAGE) };
        start
    }

    /// Adds a range to one of the lists, if a model is loading and the list has room.
    fn note(list: fn(&mut Mappings) -> &mut Vec<Range<usize>>, start: *mut c_void, length: usize) {
        let start = start as usize;
        SEEN.with_borrow_mut(|seen| {
            let Some(seen) = seen.as_mut() else { return };
            let ranges = list(seen);
            if ranges.len() < ranges.capacity() {
                ranges.push(start..start.wrapping_add(length));
            } else {
                seen.overflowed = true;
            }
        });
    }

    fn is_loading() -> bool {
        SEEN.with_borrow(|seen| seen.is_some())
    }

    fn is_in_loading_model(address: usize) -> bool {
        SEEN.with_borrow(|seen| match seen.as_ref() {
            Some(seen) => seen.regions.iter().any(|region| region.contains(&address)),
            None => false,
        })
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_mmap(
        at: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: off_t,
    ) -> *mut c_void {
        let is_model_file = file >= 0 && at.is_null() && is_loading();
        if !is_model_file {
            // SAFETY: the caller's own call.
            return unsafe { __real_mmap(at, length, protection, flags, file, offset) };
        }
        // SAFETY: the system chooses the address.
        let start = unsafe { map_empty(at, length) };
        if start != libc::MAP_FAILED {
            note(|seen| &mut seen.regions, start, length);
        }
        start
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_munmap(at: *mut c_void, length: usize) -> c_int {
        if is_in_loading_model(at as usize) {
            note(|seen| &mut seen.holes, at, length);
        }
        // SAFETY: the caller's own call.
        unsafe { __real_munmap(at, length) }
    }
}
