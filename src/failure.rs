//! The errors that callers tell apart. Every other error means bad input, and that nothing was run.

/// The run itself broke, after its inputs had been accepted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Broke(pub String);

#[derive(Debug, thiserror::Error)]
#[error("interrupted; whatever finished is saved, and the same command resumes")]
pub struct Interrupted;

pub trait OrBroke<T> {
    /// Marks an error as a broken run, unless it is an interruption.
    fn or_broke(self) -> anyhow::Result<T>;
}

impl<T> OrBroke<T> for anyhow::Result<T> {
    fn or_broke(self) -> anyhow::Result<T> {
        self.map_err(
            |error| if error.is::<Interrupted>() { error } else { Broke(format!("{error:#}")).into() },
        )
    }
}

/// A variant that cannot run here at all, found only once llama.cpp was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);
