//! Ctrl-C and SIGTERM, as a flag that long loops poll.

use crate::failure::Interrupted;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The first signal asks for a clean stop; the second ends the process at once.
pub fn install() -> std::io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 130, RAISED.clone())?;
        signal_hook::flag::register(signal, RAISED.clone())?;
    }
    Ok(())
}

pub fn raised() -> bool {
    RAISED.load(Ordering::Relaxed)
}

pub fn set(raised: bool) {
    RAISED.store(raised, Ordering::Relaxed);
}

pub fn check() -> Result<(), Interrupted> {
    if raised() { Err(Interrupted) } else { Ok(()) }
}
