//! What a worker said, and what that tells of why it failed.

use crate::failure::SavedError;
use crate::llama;
use crate::record::Status;
use crate::run::job::Message;
use crate::wording::{last_lines, without_home};
use std::collections::VecDeque;

/// How much of the end of its log is kept.
const LOG_LINES: usize = 40;

/// Why a worker did not finish its job.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    pub reason: String,
    pub log: Option<String>,
    pub ending: Ending,
    /// What the worker last said that it was doing.
    pub doing: Option<String>,
    /// The place in its job of the measurement that is to blame, if one is.
    pub measurement: Option<usize>,
}

impl Failure {
    /// Of a side for which no worker could be started.
    pub fn before_start(error: &anyhow::Error) -> Self {
        let transcript = Transcript {
            error: Some(SavedError::of(error)),
            ..Transcript::default()
        };
        transcript.into_failure("")
    }
}

/// How a worker that failed came to its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It refused its input, and said why.
    Refused,
    /// The machine let it down, and it said how.
    Broke,
    OutOfMemory,
    /// By a signal from outside, which is also how the system ends a process that is too large.
    Killed,
    /// By an abort or a fault of its own.
    Crashed,
}

#[derive(Default)]
pub(super) struct Transcript {
    log: VecDeque<String>,
    error: Option<SavedError>,
    is_unsupported: bool,
    measurement: Option<usize>,
    doing: Option<String>,
}

impl Transcript {
    /// Takes one line of the worker's output, and returns it if it is a message.
    pub fn read(&mut self, line: &str) -> Option<Message> {
        let message = Message::parse(line);
        match &message {
            Some(message) => self.note(message),
            None if line.trim().is_empty() => {}
            None => self.add_to_log(line),
        }
        message
    }

    pub fn note(&mut self, message: &Message) {
        match message {
            Message::Progress(_) | Message::Loaded | Message::Done => {}
            Message::Starting(place) => self.measurement = Some(*place),
            Message::Doing(what) => self.doing = Some(what.clone()),
            Message::Failed { error, unsupported } => {
                self.error = Some(error.clone());
                self.is_unsupported = *unsupported;
            }
        }
    }

    fn add_to_log(&mut self, line: &str) {
        llama::log::echo(&format!("{line}\n"));
        if self.log.len() == LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back(line.into());
    }

    pub fn has_given_reason(&self) -> bool {
        self.error.is_some()
    }

    /// `last_seen` says how the worker ended, for when it gave no reason itself.
    pub fn into_failure(self, last_seen: &str) -> Failure {
        let log = without_home(&last_lines(&Vec::from(self.log).join("\n"), LOG_LINES));
        let lacked_memory =
            crate::pattern!(r"bad_alloc|memory allocation of \d+ bytes failed").is_match(&log);
        let ending = match &self.error {
            Some(error) if error.is_breakage => Ending::Broke,
            Some(_) => Ending::Refused,
            None if lacked_memory => Ending::OutOfMemory,
            None => Ending::Crashed,
        };
        let reason = match self.error {
            Some(error) => error.message,
            None if lacked_memory => "its worker ran out of memory".into(),
            None => {
                let sentences = format!("{last_seen}. {}", last_lines(&log, 1));
                sentences.trim_end_matches([' ', '.']).into()
            }
        };
        Failure {
            status: if self.is_unsupported {
                Status::Unsupported
            } else {
                Status::Failed
            },
            reason: without_home(&reason),
            log: (!log.is_empty()).then_some(log),
            ending,
            doing: self.doing,
            measurement: self.measurement,
        }
    }
}
