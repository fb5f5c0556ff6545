//! Job objects, by which Windows limits a process and all that it starts.

use std::ptr::null;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub type Limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION;

/// Puts this process under the limits, for as long as it lives. If the system refuses, nothing
/// changes.
pub fn enter(limits: &Limits) {
    let length = size_of_val(limits) as u32;
    // SAFETY: `length` is the size of `limits`, and a null handle only makes the calls fail. The
    // handle stays open on purpose.
    unsafe {
        let job = CreateJobObjectW(null(), null());
        SetInformationJobObject(
            job,
            JobObjectExtendedLimitInformation,
            std::ptr::from_ref(limits).cast(),
            length,
        );
        AssignProcessToJobObject(job, GetCurrentProcess());
    }
}
