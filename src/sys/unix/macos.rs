//! What only macOS is asked.

use std::ptr::null_mut;

/// `None` on Intel's processors, whose cores are all alike.
pub fn performance_cores() -> Option<usize> {
    let mut cores: libc::c_int = 0;
    let mut length = size_of_val(&cores);
    let name = c"hw.perflevel0.physicalcpu";
    // SAFETY: `length` is the size of `cores`, and nothing is set.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            (&raw mut cores).cast(),
            &mut length,
            null_mut(),
            0,
        )
    };
    usize::try_from(cores).ok().filter(|_| status == 0)
}

pub(super) fn own_threads() -> Option<usize> {
    // SAFETY: it is made of integers alone.
    let mut task: libc::proc_taskinfo = unsafe { std::mem::zeroed() };
    let length = size_of_val(&task) as libc::c_int;
    let own = std::process::id() as libc::c_int;
    // SAFETY: `length` is the size of `task`.
    let written = unsafe {
        libc::proc_pidinfo(
            own,
            libc::PROC_PIDTASKINFO,
            0,
            (&raw mut task).cast(),
            length,
        )
    };
    (written == length).then_some(task.pti_threadnum as usize)
}
