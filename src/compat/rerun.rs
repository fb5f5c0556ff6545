//! `--measure-floor`: the reference against an identical rerun of itself.

use crate::failure::Broke;
use crate::run::{Request, Run};
use anyhow::{Result, bail};

/// The least composite that such a rerun may have.
pub(super) const LEAST_SCORE: f64 = 99.5;

/// The composite of a request whose one candidate is its reference. Fails if that is too low.
pub fn score_of_rerun(request: Request) -> Result<f64> {
    // A stored result would hide the very thing that this looks for.
    let record = Run::start(request.for_repeating())?.measure_all()?;
    let itself = &record.candidates[0];
    let Some(composite) = itself.composite else {
        bail!(Broke(format!(
            "the reference's rerun failed: {}",
            itself.reason_or_nothing()
        )));
    };
    let score = composite.value;
    if score < LEAST_SCORE {
        bail!(Broke(format!(
            "the reference scores only {score:.2} against an identical rerun, so this build is not \
             deterministic; try the CPU"
        )));
    }
    Ok(score)
}
