//! Hands llama.cpp empty memory in place of its file mappings, while a model loads. Linux only: see `build.rs`.

use std::cell::RefCell;
use std::ops::Range;

#[derive(Default)]
pub struct Mappings {
    /// The addresses given out, one range for each file, in the order in which they were asked for.
    pub regions: Vec<Range<usize>>,
    /// The parts that llama.cpp gave back, because no tensor that it uses lies there.
    pub holes: Vec<Range<usize>>,
}

thread_local! {
    /// Without a destructor, since threads also map and unmap their stacks while they start and end.
    static SEEN: RefCell<std::mem::ManuallyDrop<Option<Mappings>>> = const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

pub fn during<T>(work: impl FnOnce() -> T) -> (T, Mappings) {
    SEEN.with_borrow_mut(|seen| **seen = Some(Mappings::default()));
    let result = work();
    (result, SEEN.with_borrow_mut(|seen| seen.take()).unwrap_or_default())
}

#[cfg(target_os = "linux")]
pub mod linux {
    use super::SEEN;
    use libc::{c_int, c_void, off_t};

    /// # Safety
    /// With `at` not null, nothing may rely on what was mapped there.
    pub unsafe fn map_empty(at: *mut c_void, length: usize) -> *mut c_void {
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | if at.is_null() { 0 } else { libc::MAP_FIXED };
        // SAFETY: the caller's promise. Huge pages would keep evicted experts in memory with their neighbours.
        unsafe {
            let start = libc::mmap64(at, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            libc::madvise(start, length, libc::MADV_NOHUGEPAGE);
            start
        }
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
        SEEN.with_borrow_mut(|seen| match seen.as_mut().filter(|_| file >= 0 && at.is_null()) {
            Some(seen) => {
                // SAFETY: the system chooses the address.
                let start = unsafe { map_empty(at, length) };
                seen.regions.push(start as usize..(start as usize).wrapping_add(length));
                start
            }
            // SAFETY: the caller's own call, under the name that is not wrapped.
            None => unsafe { libc::mmap64(at, length, protection, flags, file, offset) },
        })
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_munmap(at: *mut c_void, length: usize) -> c_int {
        SEEN.with_borrow_mut(|seen| {
            seen.iter_mut().for_each(|seen| seen.holes.push(at as usize..at as usize + length))
        });
        // SAFETY: the caller's own call.
        unsafe { libc::syscall(libc::SYS_munmap, at, length) as c_int }
    }
}
