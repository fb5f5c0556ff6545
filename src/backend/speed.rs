//! How speed is measured, whatever the backend.

use crate::stats::Estimate;
use crate::stats::interval::Mean;
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const RUNS: usize = 3;
pub(super) const PREFILL_TOKENS: usize = 256;
pub(super) const DECODE_TOKENS: usize = 24;

/// From short runs of one sequence.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Speed {
    pub runs: usize,
    pub prefill_tokens_per_s: Estimate,
    pub decode_tokens_per_s: Estimate,
}

/// The tokens a second of one run.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub prefill: f64,
    pub decode: f64,
}

/// Repeats a timed run, for an interval.
pub(super) fn repeated(mut timed_run: impl FnMut() -> Result<Rates>) -> Result<Speed> {
    let runs = (0..RUNS).map(|_| timed_run()).collect::<Result<Vec<_>>>()?;
    let mean = |rate: fn(&Rates) -> f64| Mean::of(runs.iter().map(rate)).multiplicative();
    Ok(Speed {
        runs: RUNS,
        prefill_tokens_per_s: mean(|rates| rates.prefill),
        decode_tokens_per_s: mean(|rates| rates.decode),
    })
}
