//! The signals that ask a process to stop.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::{register, register_conditional_shutdown};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Makes Ctrl-C and SIGTERM raise `flag`. If it is raised already, they end the process at once,
/// with `exit_code`.
pub fn raise_on_stop_signal(flag: &Arc<AtomicBool>, exit_code: i32) -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        // Handlers run in this order, so the first one sees the flag as it was before the signal.
        register_conditional_shutdown(signal, exit_code, flag.clone())?;
        register(signal, flag.clone())?;
    }
    Ok(())
}
