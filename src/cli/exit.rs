//! The exit codes, which scripts rely on.

use crate::failure::{Interrupted, is_breakage};
use crate::record::{Outcome, Verdict};
use crate::{interrupt, notice};

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    /// A gate or a self-test failed, or `pick` found nothing.
    Failed = 1,
    /// Bad input, on which nothing was run.
    Usage = 2,
    Inconclusive = 3,
    /// The run or the machine broke.
    Broke = 4,
    Interrupted = interrupt::EXIT_CODE as isize,
}

impl Exit {
    pub fn for_verdict(verdict: Option<&Verdict>) -> Self {
        let outcome = match verdict {
            Some(Verdict::Gate(gate)) => gate.outcome,
            Some(Verdict::Pick(pick)) => pick.outcome,
            None => return Self::Done,
        };
        match outcome {
            Outcome::Pass => Self::Done,
            Outcome::Fail => Self::Failed,
            Outcome::Inconclusive => Self::Inconclusive,
        }
    }

    /// Prints the error that ended a command, and gives its code.
    pub fn after_reporting(error: &anyhow::Error) -> Self {
        // clap hands `--help` and `--version` over as errors too.
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            let _ = usage.print();
            return if usage.use_stderr() {
                Self::Usage
            } else {
                Self::Done
            };
        }
        if interrupt::raised() {
            notice::note(Interrupted.to_string());
            return Self::Interrupted;
        }
        notice::note(format!("error: {error:#}"));
        if is_breakage(error) {
            Self::Broke
        } else {
            Self::Usage
        }
    }
}
