//! llama.cpp reads some of its settings from the environment, which no thread may change while another lives.

use anyhow::{Result, ensure};
use std::cell::Cell;
use std::ffi::CStr;

/// Read whenever a context is made.
pub const ROTATION_SWITCH: &CStr = c"LLAMA_ATTN_ROT_DISABLE";

thread_local! {
    /// What `getenv` answers for the rotation switch on this thread, in place of the real value.
    static ROTATION_OVERRIDE: Cell<Option<&'static CStr>> = const { Cell::new(None) };
}

/// Sets a variable for the whole process. Unless it has that value already, no other thread may be alive.
pub fn set_for_process(name: &str, value: &str) -> Result<()> {
    if std::env::var_os(name).is_some_and(|now| now == value) {
        return Ok(());
    }
    ensure!(
        is_only_thread(),
        "{name} cannot be changed once threads run; set it before refract starts"
    );
    // SAFETY: this is the only thread, and none can start but from it.
    unsafe { std::env::set_var(name, value) };
    Ok(())
}

/// Waits a moment for threads that have finished their work, such as a download's, to go.
fn is_only_thread() -> bool {
    for _ in 0..50 {
        if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
            return true;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    false
}

/// Runs `work` with llama.cpp's rotation switch set. `None` leaves it as it was inherited.
pub fn with_rotation_disabled<T>(disabled: Option<bool>, work: impl FnOnce() -> T) -> Result<T> {
    let value = disabled.map(|disabled| if disabled { c"1" } else { c"0" });
    if let Some(value) = value.filter(|_| !cfg!(target_os = "linux")) {
        set_for_process(ROTATION_SWITCH.to_str()?, value.to_str()?)?;
    }
    ROTATION_OVERRIDE.set(value);
    let result = work();
    ROTATION_OVERRIDE.set(None);
    Ok(result)
}

/// `build.rs` has the linker send llama.cpp's `getenv` here.
#[cfg(target_os = "linux")]
mod wrap {
    use super::{CStr, ROTATION_OVERRIDE, ROTATION_SWITCH};
    use std::ffi::c_char;

    unsafe extern "C" {
        fn __real_getenv(name: *const c_char) -> *const c_char;
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_getenv(name: *const c_char) -> *const c_char {
        // SAFETY: whoever calls `getenv` passes a NUL-terminated name.
        let is_switch = unsafe { CStr::from_ptr(name) } == ROTATION_SWITCH;
        match ROTATION_OVERRIDE.get() {
            Some(value) if is_switch => value.as_ptr(),
            // SAFETY: the caller's own call.
            _ => unsafe { __real_getenv(name) },
        }
    }
}
