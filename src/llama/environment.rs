//! The settings that llama.cpp reads from the environment.
//!
//! No thread may change the environment while another lives.

use crate::sys;
use anyhow::{Result, bail};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::time::Duration;

/// Turns off the rotation of a quantized KV cache. llama.cpp reads it whenever it makes a context.
const ROTATION_SWITCH: &CStr = c"LLAMA_ATTN_ROT_DISABLE";

/// Other threads get half a second to end.
const THREAD_POLLS: usize = 50;
const THREAD_POLL_INTERVAL: Duration = Duration::from_millis(10);

thread_local! {
    /// What `getenv` answers for the rotation switch on this thread, in place of the real value.
    static ROTATION_OVERRIDE: Cell<Option<&'static CStr>> = const { Cell::new(None) };
}

/// Sets a variable for the whole process.
/// Unless it has that value already, no other thread may be alive.
pub fn set_for_process(name: &str, value: &str) -> Result<()> {
    if std::env::var_os(name).is_some_and(|now| now == value) {
        return Ok(());
    }
    // Threads that have finished their work, such as a download's, take a moment to go.
    for _ in 0..THREAD_POLLS {
        if sys::try_set_variable(name, value) {
            return Ok(());
        }
        std::thread::sleep(THREAD_POLL_INTERVAL);
    }
    bail!("{name} cannot be changed once threads run; set it before refract starts")
}

/// Runs `work` with llama.cpp's rotation switch set. `None` leaves it as it was inherited.
pub fn with_rotation_disabled<T>(disabled: Option<bool>, work: impl FnOnce() -> T) -> Result<T> {
    prepare_rotation_switch(disabled)?;
    ROTATION_OVERRIDE.set(disabled.map(switch_value));
    let result = work();
    ROTATION_OVERRIDE.set(None);
    Ok(result)
}

fn switch_value(disabled: bool) -> &'static CStr {
    if disabled { c"1" } else { c"0" }
}

/// Where `getenv` is not wrapped, sets the switch for the whole process, which on macOS must be
/// done before threads start. `None` puts back what it was before its first change.
pub fn prepare_rotation_switch(disabled: Option<bool>) -> Result<()> {
    static INHERITED: OnceLock<String> = OnceLock::new();
    if sys::HAS_LINKER_WRAPS {
        return Ok(());
    }
    let name = ROTATION_SWITCH.to_str()?;
    match (disabled.map(switch_value), INHERITED.get()) {
        (Some(value), _) => {
            INHERITED.get_or_init(|| std::env::var(name).unwrap_or("0".into()));
            set_for_process(name, value.to_str()?)
        }
        (None, Some(inherited)) => set_for_process(name, inherited),
        (None, None) => Ok(()),
    }
}

/// `build/main.rs` has the linker send llama.cpp's `getenv` here.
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
