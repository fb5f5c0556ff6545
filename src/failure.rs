//! The errors that callers tell apart.
//!
//! Every other error means bad input, and that nothing was run.

use std::io::{self, ErrorKind};

/// The run itself broke, after its inputs had been accepted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Broke(pub String);

/// The user or the system asked the run to stop.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; whatever finished is saved, and the same command resumes")]
pub struct Interrupted;

/// A variant that cannot run here at all, found only once llama.cpp was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);

/// Whether the run or the machine is at fault, and not the input.
/// A full disk counts, wherever among the causes it shows.
pub fn is_breakage(error: &anyhow::Error) -> bool {
    let mut system_errors = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    error.is::<Broke>() || system_errors.any(is_shortage_or_fault)
}

fn is_shortage_or_fault(error: &io::Error) -> bool {
    let is_shortage = matches!(
        error.kind(),
        ErrorKind::StorageFull
            | ErrorKind::QuotaExceeded
            | ErrorKind::FileTooLarge
            | ErrorKind::OutOfMemory
    );
    let is_fault =
        error.kind() == ErrorKind::StaleNetworkFileHandle || crate::sys::is_device_fault(error);
    is_shortage || is_fault
}

/// An error as plain data, which can be remembered or sent to another process.
/// It keeps its exit code.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct SavedError {
    pub message: String,
    pub is_breakage: bool,
}

impl SavedError {
    /// Saves an error, with all of its causes in the message.
    pub fn of(error: &anyhow::Error) -> Self {
        Self {
            message: format!("{error:#}"),
            is_breakage: is_breakage(error),
        }
    }

    pub fn into_error(self) -> anyhow::Error {
        if self.is_breakage {
            Broke(self.message).into()
        } else {
            anyhow::anyhow!(self.message)
        }
    }
}

/// For work whose errors cannot be blamed on the input.
pub trait OrBroke<T> {
    /// Marks an error as a broken run, unless it is an interruption.
    fn or_broke(self) -> anyhow::Result<T>;
}

impl<T> OrBroke<T> for anyhow::Result<T> {
    fn or_broke(self) -> anyhow::Result<T> {
        self.map_err(|error| {
            if error.is::<Interrupted>() {
                error
            } else {
                Broke(format!("{error:#}")).into()
            }
        })
    }
}
