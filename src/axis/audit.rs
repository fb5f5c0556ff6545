//! Comparing a stored figure with the one that its units' values give.

use crate::stats::Estimate;
use anyhow::{Result, ensure};

/// How far a stored figure may be from the recomputed one.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
    /// For the interval's ends, as a share of its width.
    pub ends: f64,
}

impl Tolerance {
    pub const EXACT: Self = Self {
        relative: 1e-9,
        absolute: 1e-15,
        ends: 1e-6,
    };
    /// Another release may draw other bootstrap samples.
    pub const RESAMPLED: Self = Self {
        ends: 0.3,
        ..Self::EXACT
    };

    fn allows(self, stored: Estimate, expected: Estimate) -> bool {
        let slack = self.absolute + self.relative * expected.value.abs();
        let end_slack = slack + self.ends * (expected.high() - expected.low());
        (stored.value - expected.value).abs() <= slack
            && stored.ci95.is_some() == expected.ci95.is_some()
            && (stored.low() - expected.low()).abs() <= end_slack
            && (stored.high() - expected.high()).abs() <= end_slack
    }
}

/// Fails, naming the figure, unless both are absent or both are there and close.
pub fn agree(
    name: &str,
    stored: impl Into<Option<Estimate>>,
    expected: impl Into<Option<Estimate>>,
    tolerance: Tolerance,
) -> Result<()> {
    let is_same = match (stored.into(), expected.into()) {
        (Some(stored), Some(expected)) => tolerance.allows(stored, expected),
        (None, None) => true,
        _ => false,
    };
    ensure!(is_same, "`{name}` differs");
    Ok(())
}
