//! The protocol: the version of the formulas that turn units' values into figures.

use crate::stats::Estimate;
use crate::stats::bootstrap::Resamples;
use crate::stats::interval::wilson;

/// Raised when the same inputs would be scored differently. A chunk's own values mean the same in
/// all protocols so far, so they pair; the second only has more careful intervals.
pub const PROTOCOL: u32 = 2;

pub fn is_known_protocol(version: u32) -> bool {
    (1..=PROTOCOL).contains(&version)
}

/// All that a summary depends on, beside its units' values.
#[derive(Clone, Copy)]
pub struct Protocol {
    pub version: u32,
    /// Of the bootstrap.
    pub seed: u64,
}

impl Protocol {
    pub fn current(seed: u64) -> Self {
        Self {
            version: PROTOCOL,
            seed,
        }
    }

    /// Figures on the same `kind` of unit share their resamplings.
    pub(super) fn resamples(self, units: usize, kind: &str) -> Resamples {
        Resamples::new(units, self.seed, kind)
    }

    /// Widens a score's interval. A bootstrap knows only the prompts that it saw, and of all
    /// prompts, as large a share as Wilson's interval allows may score otherwise than any of them.
    pub(super) fn never_certain(self, score: Estimate, prompts: usize) -> Estimate {
        let has_no_width = score.ci95.is_some_and(|[low, high]| low == high);
        if has_no_width {
            return Estimate {
                value: score.value,
                ..wilson_pct(score.value / 100.0, prompts)
            };
        }
        if self.version < 2 {
            return score;
        }
        let unseen = wilson(0.0, prompts).high();
        let if_unseen_score_0 = score.value * (1.0 - unseen);
        let if_unseen_score_100 = score.value + (100.0 - score.value) * unseen;
        score.reaching(if_unseen_score_0, if_unseen_score_100)
    }
}

/// A share of trials as a percentage, with Wilson's interval.
pub(super) fn wilson_pct(share: f64, trials: usize) -> Estimate {
    wilson(share, trials).map(|share| 100.0 * share)
}

/// Drops each unit whose `identity` an earlier one has.
pub(super) fn keep_firsts<T>(units: &mut Vec<T>, identity: fn(&T) -> &str) {
    let mut seen = std::collections::HashSet::new();
    units.retain(|unit| seen.insert(identity(unit).to_string()));
}
