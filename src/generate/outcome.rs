//! A finished answer and its figures.

use crate::llama::pager::Counts;
use serde::Serialize;
use std::time::Duration;

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended it, or it reached a stop token or a stop string.
    Stop,
    /// It reached the most tokens allowed, or filled the context.
    Length,
    /// The receiver of its events asked to stop.
    Cancelled,
}

/// An answer and what it cost, as `--json` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct Generated {
    pub text: String,
    pub tokens: Vec<u32>,
    pub finish_reason: Finish,
    pub prompt_tokens: usize,
    /// The tokens at the start of the prompt that the cache already held.
    pub reused_tokens: usize,
    pub prefill_tokens_per_s: Option<f64>,
    pub decode_tokens_per_s: Option<f64>,
    /// The pager's hit rate while decoding.
    pub hit_rate: Option<f64>,
    /// What the pager read from disk for each decoded token.
    pub read_bytes_per_token: Option<f64>,
    /// The pager's counts over both prefill and decoding.
    pub pager: Option<Counts>,
}

/// What reading the prompt took.
pub(super) struct Prefill {
    pub prompt_tokens: usize,
    /// `None` if the prefill was cancelled.
    pub reused_tokens: Option<usize>,
    pub time: Duration,
    pub pager: Option<Counts>,
}

/// The tokens that followed the prompt.
pub(super) struct Answer {
    pub text: String,
    pub tokens: Vec<u32>,
    pub finish: Finish,
    pub time: Duration,
}

impl Answer {
    pub fn empty(finish: Finish) -> Self {
        Self {
            text: String::new(),
            tokens: Vec::new(),
            finish,
            time: Duration::ZERO,
        }
    }
}

impl Generated {
    /// `decoding` holds the pager's counts since the prefill ended.
    pub(super) fn new(prefill: Prefill, answer: Answer, decoding: Option<Counts>) -> Self {
        let prefill_tokens_per_s = prefill
            .reused_tokens
            .and_then(|reused| tokens_per_second(prefill.prompt_tokens - reused, prefill.time));
        // The first token is sampled from the prefill's logits, so it costs no decoding.
        let decoded_tokens = answer.tokens.len().saturating_sub(1);
        let read_bytes_per_token =
            decoding.and_then(|counts| per_token(counts.bytes_read as f64, decoded_tokens));
        let pager = match (decoding, prefill.pager) {
            (Some(decoding), Some(prefilling)) => Some(decoding.plus(prefilling)),
            _ => None,
        };
        Self {
            text: answer.text,
            tokens: answer.tokens,
            finish_reason: answer.finish,
            prompt_tokens: prefill.prompt_tokens,
            reused_tokens: prefill.reused_tokens.unwrap_or(0),
            prefill_tokens_per_s,
            decode_tokens_per_s: tokens_per_second(decoded_tokens, answer.time),
            hit_rate: decoding.and_then(|counts| counts.hit_rate()),
            read_bytes_per_token,
            pager,
        }
    }
}

fn per_token(amount: f64, tokens: usize) -> Option<f64> {
    (tokens > 0).then(|| amount / tokens as f64)
}

fn tokens_per_second(tokens: usize, time: Duration) -> Option<f64> {
    per_token(time.as_secs_f64(), tokens).map(f64::recip)
}
