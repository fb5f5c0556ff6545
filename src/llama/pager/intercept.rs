//! Hands llama.cpp empty memory in place of its file mappings, while a model loads. Linux only: see `build.rs`.

use anyhow::{Result, ensure};
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;

/// llama.cpp gives back a file's two ends, or all of it if the load fails.
const HOLES_PER_FILE: usize = 4;

#[derive(Default)]
pub struct Mappings {
    /// The addresses given out, one range for each file, in the order in which they were asked for.
    pub regions: Vec<Range<usize>>,
    /// The parts that llama.cpp gave back, because no tensor that it uses lies there.
    pub holes: Vec<Range<usize>>,
    overflowed: bool,
}

thread_local! {
    /// Without a destructor, since threads also map and unmap their stacks while they start and end.
    static SEEN: RefCell<ManuallyDrop<Option<Mappings>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Runs `work`, which is expected to map that many `files`.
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

    /// # Safety
    /// With `at` not null, nothing may rely on what was mapped there.
    pub unsafe fn map_empty(at: *mut c_void, length: usize) -> *mut c_void {
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | if at.is_null() { 0 } else { libc::MAP_FIXED };
        // SAFETY: the caller's promise. Huge pages would keep evicted experts in memory with their neighbours.
        unsafe {
            let start = __real_mmap(at, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            libc::madvise(start, length, libc::MADV_NOHUGEPAGE);
            start
        }
    }

    /// Adds a range to one of the lists, if a model is loading and the list has room.
    fn note(list: fn(&mut Mappings) -> &mut Vec<Range<usize>>, start: *mut c_void, length: usize) {
        SEEN.with_borrow_mut(|seen| {
            let Some(seen) = seen.as_mut() else { return };
            let ranges = list(seen);
            if ranges.len() < ranges.capacity() {
                ranges.push(start as usize..(start as usize).wrapping_add(length));
            } else {
                seen.overflowed = true;
            }
        });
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
        let is_model_file = file >= 0 && at.is_null() && SEEN.with_borrow(|seen| seen.is_some());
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
        let is_in_model_file = |seen: &Mappings| {
            seen.regions
                .iter()
                .any(|region| region.contains(&(at as usize)))
        };
        if SEEN.with_borrow(|seen| seen.as_ref().is_some_and(is_in_model_file)) {
            note(|seen| &mut seen.holes, at, length);
        }
        // SAFETY: the caller's own call.
        unsafe { __real_munmap(at, length) }
    }
}
