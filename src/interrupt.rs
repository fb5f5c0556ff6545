//! Ctrl-C and SIGTERM, as a flag that long loops poll.

use crate::failure::Interrupted;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

/// What shells report for a process that Ctrl-C ended.
pub const EXIT_CODE: i32 = 130;

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, the first signal asks for a clean stop, and the second ends the process at once.
pub fn install() -> std::io::Result<()> {
    crate::sys::raise_on_stop_signal(&RAISED, EXIT_CODE)
}

/// Whether a stop has been asked for.
pub fn raised() -> bool {
    RAISED.load(Ordering::Relaxed)
}

/// Asks for a stop as a signal would, or forgets a request that has been dealt with.
pub fn set(raised: bool) {
    RAISED.store(raised, Ordering::Relaxed);
}

/// Fails if a stop has been asked for.
pub fn check() -> Result<(), Interrupted> {
    if raised() { Err(Interrupted) } else { Ok(()) }
}
