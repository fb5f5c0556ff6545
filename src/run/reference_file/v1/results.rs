//! The last frame of each entry.

use crate::backend::{self, Continued};
use serde::{Deserialize, Serialize};

/// A chunk is all in its sketches, so its result holds nothing but a null.
#[derive(Default, Serialize)]
pub struct Chunk {
    ppl: (),
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    tokens: Vec<u32>,
    text: String,
    /// Older files do not say. There its tokens show it.
    #[serde(default)]
    ended: bool,
    retokenized: bool,
    /// For each step, its sketch's place among the entry's frames.
    frames: Vec<usize>,
    klds: Option<Vec<f64>>,
}

impl From<backend::Answer> for Answer {
    fn from(answer: backend::Answer) -> Self {
        let backend::Answer {
            tokens,
            text,
            ended,
            retokenized,
            frames,
            klds,
            // Only a server has any, and none is a reference.
            calls: _,
        } = answer;
        Self {
            tokens,
            text,
            ended,
            retokenized,
            frames,
            klds,
        }
    }
}

impl From<Answer> for backend::Answer {
    fn from(answer: Answer) -> Self {
        let Answer {
            tokens,
            text,
            ended,
            retokenized,
            frames,
            klds,
        } = answer;
        Self {
            tokens,
            text,
            ended,
            retokenized,
            frames,
            klds,
            calls: Vec::new(),
        }
    }
}

/// One stem of a task.
#[derive(Serialize, Deserialize)]
pub enum Scored {
    LogProbs(Vec<f64>),
    Failed(String),
}

impl From<Continued> for Scored {
    fn from(continued: Continued) -> Self {
        match continued {
            Continued::Written { log_probs, .. } => Self::LogProbs(log_probs),
            Continued::Failed(error) => Self::Failed(error),
        }
    }
}

impl From<Scored> for Continued {
    fn from(scored: Scored) -> Self {
        match scored {
            Scored::LogProbs(log_probs) => Self::scored(log_probs),
            Scored::Failed(error) => Self::Failed(error),
        }
    }
}

/// One needle trial.
#[derive(Serialize, Deserialize)]
pub enum Attempt {
    Answered {
        text: String,
        ended: bool,
        log_prob: Option<f64>,
    },
    Failed(String),
}

impl From<Continued> for Attempt {
    fn from(continued: Continued) -> Self {
        match continued {
            Continued::Written {
                text,
                ended,
                log_probs,
            } => Self::Answered {
                text,
                ended,
                log_prob: log_probs.first().copied(),
            },
            Continued::Failed(error) => Self::Failed(error),
        }
    }
}

impl From<Attempt> for Continued {
    fn from(attempt: Attempt) -> Self {
        match attempt {
            Attempt::Answered {
                text,
                ended,
                log_prob,
            } => Self::Written {
                text,
                ended,
                log_probs: Vec::from_iter(log_prob),
            },
            Attempt::Failed(error) => Self::Failed(error),
        }
    }
}
