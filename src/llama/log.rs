//! llama.cpp's log: the only place where it says what it really set up, and why it refused.

use super::sys;
use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static ECHO: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CAPTURED: RefCell<Option<Log>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub text: String,
    errors: String,
}

impl Log {
    /// The first error that says something. llama.cpp frames some of them with rules of `=`.
    pub fn cause(&self) -> String {
        let first = self
            .errors
            .lines()
            .find(|line| line.chars().any(char::is_alphanumeric));
        first
            .unwrap_or("it gave no reason; run with -v to see its log")
            .trim()
            .into()
    }
}

/// Whether the log also goes to stderr.
pub fn set_echo(on: bool) {
    ECHO.store(on, Ordering::Relaxed);
}

pub fn echoes() -> bool {
    ECHO.load(Ordering::Relaxed)
}

pub fn echo(text: &str) {
    if echoes() {
        let _ = std::io::stderr().write_all(crate::wording::printable_lines(text).as_bytes());
    }
}

/// Runs `work`, and collects what llama.cpp logs on this thread meanwhile.
pub fn capture<T>(work: impl FnOnce() -> T) -> (T, Log) {
    CAPTURED.set(Some(Log::default()));
    let result = work();
    (result, CAPTURED.take().unwrap_or_default())
}

pub(super) fn install() {
    // SAFETY: `receive` is a static function that ignores its user data.
    unsafe { sys::llama_log_set(Some(receive), std::ptr::null_mut()) };
    // SAFETY: `announce_abort` is a static function.
    unsafe { sys::ggml_set_abort_callback(Some(announce_abort)) };
}

/// Stands in for ggml's own report of an abort, which starts a debugger.
unsafe extern "C" fn announce_abort(message: *const c_char) {
    // SAFETY: ggml passes a NUL-terminated string that outlives this call.
    let message = unsafe { super::owned(message) };
    let without_build_folder = crate::pattern!(r"^\S*/").replace(&message, "");
    crate::notice::note(format!("llama.cpp aborted at {without_build_folder}"));
}

unsafe extern "C" fn receive(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a NUL-terminated string that outlives this call.
    let text = unsafe { super::owned(text) };
    if level != sys::GGML_LOG_LEVEL_DEBUG {
        echo(&text);
    }
    let _ = CAPTURED.try_with(|captured| {
        if let Some(log) = captured.borrow_mut().as_mut() {
            log.text += &text;
            if level == sys::GGML_LOG_LEVEL_ERROR {
                log.errors += &text;
            }
        }
    });
}
