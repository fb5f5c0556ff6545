//! What the reference keeps of one position, and a candidate's divergence from it.
//!
//! A whole row of logits is too large to store. A sketch keeps the likeliest tokens (the head), the
//! total weight of all others (the tail), and a sample of those others (the draws).
//!
//! With P and Q the two sides' probability outside the head, and r their ratio at the draws:
//! KLD = sum over the head of p ln(p/q) + P ln(P/Q) + P (ln mean(r) - mean(ln r)).

mod clipped;
mod comparison;
mod stored;
mod tail;

pub use clipped::ClippedRow;
pub use comparison::Comparison;

use super::kernels::{NonFiniteLogit, arg_max, likeliest};
use tail::Tail;

/// The number of likeliest tokens that a sketch keeps.
const HEAD_TOKENS: usize = 256;

/// The reference's distribution at one position, cut down to what a comparison needs.
///
/// It is serialized through the versioned layout in [`stored`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sketch {
    /// The token that really came next, and its logit.
    next: Entry,
    /// The likeliest tokens, likeliest first.
    head: Vec<Entry>,
    /// Log of the summed exponentials of all other logits; minus infinity if there are none.
    log_tail: f64,
    /// Systematic draws from those others, in proportion to probability.
    draws: Vec<Entry>,
    /// Every logit, under `--exact`; otherwise empty.
    whole: Vec<f32>,
}

/// A token with the reference's logit for it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    token: u32,
    logit: f32,
}

impl Entry {
    fn of(token: u32, logits: &[f32]) -> Self {
        Self {
            token,
            logit: logits[token as usize],
        }
    }

    fn all(tokens: Vec<u32>, logits: &[f32]) -> Vec<Self> {
        tokens
            .into_iter()
            .map(|token| Self::of(token, logits))
            .collect()
    }
}

impl Sketch {
    /// Sketches a row of the reference's logits, and keeps all of them too if `exact`.
    ///
    /// `next` is `None` when generating: the likeliest token comes next. `offset` in [0, 1) places
    /// the draws.
    pub fn new(
        logits: &[f32],
        next: Option<u32>,
        offset: f64,
        exact: bool,
    ) -> Result<Self, NonFiniteLogit> {
        let top = arg_max(logits)?;
        let head = Entry::all(likeliest(logits, HEAD_TOKENS), logits);
        let tail = Tail::outside(&head, logits);
        Ok(Self {
            next: Entry::of(next.unwrap_or(top), logits),
            head,
            log_tail: tail.log_sum(),
            draws: Entry::all(tail.draw(offset), logits),
            whole: if exact { logits.to_vec() } else { Vec::new() },
        })
    }

    /// The reference's likeliest token.
    pub fn top(&self) -> u32 {
        self.head[0].token
    }

    /// Whether a sketch read from a file can be compared with rows of this length.
    pub fn fits(&self, vocabulary: usize) -> bool {
        let is_sound =
            |entry: &Entry| (entry.token as usize) < vocabulary && entry.logit.is_finite();
        (1..=HEAD_TOKENS).contains(&self.head.len())
            && self.head.iter().all(is_sound)
            && self.draws.iter().all(is_sound)
            && is_sound(&self.next)
            && self.log_tail < f64::INFINITY
            && (self.whole.is_empty() || self.whole.len() == vocabulary)
    }
}
