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
    pub fn cause(&self) -> String {
        self.errors.lines().next().unwrap_or("it gave no reason; run with -v to see its log").trim().into()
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
