//! Answers that one side drew at random, and what the reference makes of them.

use crate::input::Question;
use crate::{disk::digest, seeded};
use serde::{Deserialize, Serialize};

/// What one side drew for one prompt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub steps: Vec<Drawn>,
    /// Whether the side gives no probabilities, so that this is our own cut of its greedy text.
    pub is_greedy: bool,
    /// Its tokens that could not be matched with one of the reference's.
    pub unmatched: usize,
    /// Those of them that no split character explains.
    pub foreign: usize,
    /// Whether it wrote tokens that it did not tell of, so that the rest have another context.
    pub lacks_tokens: bool,
    /// Where its own template gave another prompt than the reference's.
    pub has_other_prompt: bool,
    /// There: what it drew when it was given the reference's prompt as plain text.
    pub on_same_prompt: Option<Box<Sample>>,
}

/// One token of an answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Drawn {
    pub token: u32,
    /// Whether it only stands for text that could not be matched, and so is not scored.
    pub is_filler: bool,
    /// `None` if it was not given, or was a placeholder.
    pub log_prob: Option<f64>,
    /// Some likely tokens, the likeliest first. Which they are does not depend on what was drawn.
    pub listed: Vec<Listed>,
    /// The likeliest token, if that is known.
    pub top: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub token: u32,
    pub log_prob: f64,
}

/// The reference's view of one [`Sample`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rescored {
    pub steps: Vec<RescoredStep>,
    pub on_same_prompt: Option<Box<Rescored>>,
}

/// The reference's log-probabilities at one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RescoredStep {
    pub of_drawn: f64,
    /// In the order of [`Drawn::listed`].
    pub of_listed: Vec<f64>,
    pub top: u32,
}

/// A prompt has the same random numbers in any group, and on any side.
pub(super) fn stream_for(question: &Question, seed: u64) -> seeded::Rng {
    seeded::stream(seed, &digest::of_tokens(&question.tokens))
}
