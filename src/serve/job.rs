//! What passes between the HTTP thread and the model's thread.

use super::request::Request;
use crate::generate::{Generated, ScoredToken};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// A request that waits for the model, and the way back to its client.
pub struct Job {
    pub request: Request,
    updates: UnboundedSender<Update>,
}

/// What the model's thread reports about a job. Choices are answered one after another, and
/// `choice` is an index among all those of the request.
pub enum Update {
    /// A prompt is not valid, so nothing was run.
    Refused(String),
    /// Every prompt is valid, and the answers follow.
    Accepted,
    /// More of a choice's text.
    Text { choice: usize, text: String },
    /// The next scored token of the choice under way.
    Token(ScoredToken),
    /// A choice is complete.
    Done {
        choice: usize,
        generated: Box<Generated>,
    },
    /// Generation broke off, and nothing follows.
    Failed(String),
}

/// The client's end of a job. Dropping it, as happens when the client leaves, stops the generation.
pub type Updates = UnboundedReceiver<Update>;

impl Job {
    pub fn new(request: Request) -> (Self, Updates) {
        let (updates, receiver) = unbounded_channel();
        (Self { request, updates }, receiver)
    }

    /// Returns whether the client is still there.
    pub fn send(&self, update: Update) -> bool {
        self.updates.send(update).is_ok()
    }

    /// Whether the client has left.
    pub fn is_abandoned(&self) -> bool {
        self.updates.is_closed()
    }
}
