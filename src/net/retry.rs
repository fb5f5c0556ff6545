//! Failures that may pass by themselves, and waiting them out.

use super::{Response, header_of};
use crate::{interrupt, notice};
use anyhow::Result;
use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
use std::time::{Duration, Instant, SystemTime};

/// Failures in a row, with no byte gained between them.
const MAX_RETRIES: u32 = 5;
/// Each further pause is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The hub counts requests over five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(310);
/// How often a pause looks for Ctrl-C.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A failure that may pass by itself.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Transient {
    /// The cause, and after a semicolon the remedy.
    pub message: String,
    /// How long the server asked us to wait.
    pub asked_pause: Option<Duration>,
    /// Whether the server was there at all.
    pub was_reached: bool,
}

impl Transient {
    /// A response's body did not arrive whole.
    pub fn broken_transfer(cause: impl std::fmt::Display) -> Self {
        let message =
            format!("the transfer broke off ({cause}); the same command goes on from there");
        Self {
            message,
            asked_pause: None,
            was_reached: true,
        }
    }

    fn cause(&self) -> &str {
        self.message.split(';').next().unwrap_or_default()
    }
}

/// The pause that `Retry-After` asks for, in seconds or until a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = header_of(response, "retry-after")?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let until = httpdate::parse_http_date(value).ok()?;
    Some(until.duration_since(SystemTime::now()).unwrap_or_default())
}

/// Whether a connection was made and then lost.
pub fn was_dropped(error: &ureq::Error) -> bool {
    let ureq::Error::Io(cause) = error else {
        return false;
    };
    matches!(
        cause.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

/// Counts failures, and waits between tries.
#[derive(Default)]
pub struct Retries {
    failures: u32,
}

impl Retries {
    /// Waits if the error is transient and tries are left. Otherwise gives the error back.
    pub fn wait_out(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(transient) = error.downcast_ref::<Transient>() else {
            return Err(error);
        };
        let own_pause = FIRST_PAUSE * 2u32.pow(self.failures);
        let pause = transient.asked_pause.unwrap_or(own_pause);
        if self.failures == MAX_RETRIES || pause > LONGEST_PAUSE {
            return Err(error);
        }
        self.failures += 1;
        let cause = transient.cause();
        let seconds = pause.as_secs_f64().ceil();
        notice::note(format!("{cause}; trying again in {seconds:.0} s"));
        sleep_unless_interrupted(pause)
    }

    /// Forgets the failures so far.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

fn sleep_unless_interrupted(pause: Duration) -> Result<()> {
    let until = Instant::now() + pause;
    while Instant::now() < until {
        interrupt::check()?;
        std::thread::sleep(INTERRUPT_CHECK_INTERVAL);
    }
    Ok(())
}
