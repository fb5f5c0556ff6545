//! llama.cpp's log: the only place where it says what it really set up, and why it refused.

use super::ffi;
use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static ECHO: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The log that [`capture`] is collecting on this thread, if it is.
    static CAPTURED: RefCell<Option<Log>> = const { RefCell::new(None) };
}

/// What llama.cpp logged during one call.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Every line, down to the debug level.
    pub text: String,
    errors: String,
}

impl Log {
    /// The first error that says something. llama.cpp frames some of them with rules of `=`.
    pub fn cause(&self) -> String {
        let has_words = |line: &&str| line.chars().any(char::is_alphanumeric);
        match self.errors.lines().find(has_words) {
            Some(line) => line.trim().into(),
            None => "it gave no reason; run with -v to see its log".into(),
        }
    }

    fn append(&mut self, level: ffi::ggml_log_level, text: &str) {
        self.text += text;
        if level == ffi::GGML_LOG_LEVEL_ERROR {
            self.errors += text;
        }
    }
}

/// Sets whether the log also goes to stderr.
pub fn set_echo(on: bool) {
    ECHO.store(on, Ordering::Relaxed);
}

/// Whether the log also goes to stderr.
pub fn echoes() -> bool {
    ECHO.load(Ordering::Relaxed)
}

/// Prints text to stderr if the log goes there.
pub fn echo(text: &str) {
    if echoes() {
        let shown = crate::wording::printable_lines(text);
        let _ = std::io::stderr().write_all(shown.as_bytes());
    }
}

/// Runs `work`, and collects what llama.cpp logs on this thread meanwhile.
pub fn capture<T>(work: impl FnOnce() -> T) -> (T, Log) {
    CAPTURED.set(Some(Log::default()));
    let result = work();
    let log = CAPTURED.take().unwrap_or_default();
    (result, log)
}

/// Makes llama.cpp send its log and its aborts here.
pub(super) fn install() {
    // SAFETY: `receive` is a static function that ignores its user data.
    unsafe { ffi::llama_log_set(Some(receive), std::ptr::null_mut()) };
    // SAFETY: `announce_abort` is a static function.
    unsafe { ffi::ggml_set_abort_callback(Some(announce_abort)) };
}

/// Stands in for ggml's own report of an abort, which starts a debugger.
unsafe extern "C" fn announce_abort(message: *const c_char) {
    // SAFETY: ggml passes a NUL-terminated string that outlives this call.
    let message = unsafe { super::copy_c_string(message) };
    let without_build_folder = crate::pattern!(r"^\S*/").replace(&message, "");
    crate::notice::note(format!("llama.cpp aborted at {without_build_folder}"));
}

unsafe extern "C" fn receive(level: ffi::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a NUL-terminated string that outlives this call.
    let text = unsafe { super::copy_c_string(text) };
    if level != ffi::GGML_LOG_LEVEL_DEBUG {
        echo(&text);
    }
    // A thread that is ending has no thread-local values any more.
    let _ = CAPTURED.try_with(|captured| {
        if let Some(log) = captured.borrow_mut().as_mut() {
            log.append(level, &text);
        }
    });
}
