//! Deciding against a limit, with early looks that leave the error rate small.

use super::Estimate;
use super::interval::{TAIL_95, if_finite, t_quantile};
use std::iter::successors;

pub const CHUNK_LOOKS: Looks = Looks {
    glance: Some(4),
    first: 8,
};
/// An item says far less than a chunk, whose hundreds of tokens each give a number.
pub const ITEM_LOOKS: Looks = Looks {
    glance: None,
    first: 32,
};
/// At a glance, a mean must be this many times below its limit, or above it. A few units can
/// miss damage more easily than they can make it up.
const GLANCE_BELOW: f64 = 5.0;
const GLANCE_ABOVE: f64 = 3.0;
/// One-sided error rate of the look at all the planned units.
pub const FINAL_ERROR: f64 = 0.01;
/// The error rate that all earlier looks share, each getting twice the one before: 0.001 and 0.002
/// for 8 and 16 of 32.
const EARLY_ERROR: f64 = 0.003;
/// More units than anyone would measure.
const MOST_UNITS: usize = 1_000_000;

/// When a verdict may be sought: after some units, after twice as many and so on, then after all.
#[derive(Clone, Copy)]
pub struct Looks {
    /// A look before the first, which decides only what is [plain](is_plain_at_a_glance). That
    /// leaves it next to no chance of an error at the limit, so it takes none from the others.
    glance: Option<usize>,
    pub first: usize,
}

impl Looks {
    /// The numbers of units after which to look.
    pub fn of(self, planned: usize) -> Vec<usize> {
        let glance = self.glance.filter(|&glance| glance < planned);
        glance
            .into_iter()
            .chain(self.early(planned))
            .chain([planned])
            .collect()
    }

    pub fn is_glance(self, seen: usize, planned: usize) -> bool {
        self.glance.is_some() && seen < planned.min(self.first)
    }

    fn early(self, planned: usize) -> impl Iterator<Item = usize> {
        successors(Some(self.first), |look| look.checked_mul(2))
            .take_while(move |look| *look < planned)
    }

    /// The one-sided error rate allowed to a decision after `seen` of `planned` units.
    pub fn error_rate(self, seen: usize, planned: usize) -> f64 {
        if seen >= planned {
            return FINAL_ERROR;
        }
        // Each early look's share is in proportion to the units that it has seen.
        let all_shares = self.early(planned).sum::<usize>().max(self.first);
        EARLY_ERROR * seen.clamp(self.first, all_shares) as f64 / all_shares as f64
    }
}

/// For a figure that is positive, and whose limit is a maximum.
pub fn is_plain_at_a_glance(mean: f64, limit: f64) -> bool {
    mean * GLANCE_BELOW <= limit || mean >= GLANCE_ABOVE * limit
}

/// The scale on which a figure's interval is symmetric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear,
    /// Falls back to the linear scale for an interval that is not all positive.
    Logarithmic,
}

/// Stretches a 95% interval on `units` units until each side errs at only `error_rate`. `None` if
/// there is no interval, or it would be unbounded.
pub fn deciding_interval(
    estimate: &Estimate,
    units: usize,
    error_rate: f64,
    scale: Scale,
) -> Option<[f64; 2]> {
    let value = estimate.value;
    let [low, high] = estimate.ci95?;
    let stretch = t_quantile(error_rate, units) / t_quantile(TAIL_95, units);
    let stretched = |end: f64| match scale {
        Scale::Logarithmic if low > 0.0 => value * (end / value).powf(stretch),
        _ => value + (end - value) * stretch,
    };
    if_finite([stretched(low), stretched(high)])
}

/// About how many units would put the deciding interval clear of `limit`, if value and spread
/// stayed as they are. `None` past any practical number.
pub fn units_to_decide(
    estimate: &Estimate,
    units: usize,
    limit: f64,
    scale: Scale,
) -> Option<usize> {
    let value = estimate.value;
    let [low, high] = estimate.ci95?;
    let distance_to = |point: f64| match scale {
        Scale::Logarithmic if low > 0.0 && limit > 0.0 => (point / value).ln().abs(),
        _ => (point - value).abs(),
    };
    let near_end = if limit > value { high } else { low };
    let deviation = distance_to(near_end) / t_quantile(TAIL_95, units) * (units as f64).sqrt();

    // More units also shrink the t value, which on very few matters more than the square root.
    let half_width =
        |units: usize| t_quantile(FINAL_ERROR, units) * deviation / (units as f64).sqrt();
    larger_counts(units).find(|&units| half_width(units) < distance_to(limit))
}

/// Every practical number above `units`, in steps of about 2%, which keep a search short.
pub(super) fn larger_counts(units: usize) -> impl Iterator<Item = usize> {
    successors(Some(units + 1), |units| Some(units + 1 + units / 50))
        .take_while(|&units| units <= MOST_UNITS)
}

/// A gate's rule on chunks that are made up, for the tests of what it errs by.
#[cfg(test)]
pub mod simulation {
    use super::*;
    use crate::stats::interval::Mean;
    use rand::Rng;

    /// A log-normal value whose mean is 1, by the Box-Muller transform.
    pub fn log_normal(variation: f64, rng: &mut impl Rng) -> f64 {
        let sigma = (1.0 + variation * variation).ln().sqrt();
        let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
        let angle = std::f64::consts::TAU * rng.random::<f64>();
        let normal = radius * angle.cos();
        (sigma * normal - sigma * sigma / 2.0).exp()
    }

    pub struct Decision {
        /// `None` if it stayed inconclusive.
        pub passes: Option<bool>,
        pub chunks: usize,
    }

    pub fn decide(chunks: &[f64], limit: f64) -> Decision {
        let planned = chunks.len();
        for seen in CHUNK_LOOKS.of(planned) {
            let so_far = Mean::of(chunks[..seen].iter().copied()).multiplicative();
            if CHUNK_LOOKS.is_glance(seen, planned) && !is_plain_at_a_glance(so_far.value, limit) {
                continue;
            }
            let rate = CHUNK_LOOKS.error_rate(seen, planned);
            let [low, high] = deciding_interval(&so_far, seen, rate, Scale::Logarithmic).unwrap();
            if high <= limit || low > limit {
                return Decision {
                    passes: Some(high <= limit),
                    chunks: seen,
                };
            }
        }
        Decision {
            passes: None,
            chunks: planned,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::simulation::{decide, log_normal};
    use super::*;
    use crate::stats::interval::Mean;

    #[test]
    fn thirty_two_chunks_get_the_documented_looks() {
        let rates: Vec<_> = CHUNK_LOOKS
            .of(32)
            .into_iter()
            .map(|seen| (seen, CHUNK_LOOKS.error_rate(seen, 32)))
            .collect();
        assert_eq!(rates, [(4, 0.001), (8, 0.001), (16, 0.002), (32, 0.01)]);
        assert_eq!(CHUNK_LOOKS.of(4), [4]);
        assert_eq!(CHUNK_LOOKS.of(100), [4, 8, 16, 32, 64, 100]);
    }

    /// The mean of the simulated chunks. It is also the limit, so every verdict is a wrong one.
    const TRUTH: f64 = 1.0;

    /// The shares of simulated runs with each outcome.
    struct Outcomes {
        /// The 95% interval held the truth.
        covered: f64,
        passed: f64,
        failed: f64,
    }

    fn estimate(chunks: &[f64]) -> Estimate {
        Mean::of(chunks.iter().copied()).multiplicative()
    }

    fn simulate(variation: f64, planned: usize) -> Outcomes {
        const RUNS: usize = 20_000;
        let mut rng = crate::seeded::stream(42, "simulation");
        let mut covered = 0;
        let mut passed = 0;
        let mut failed = 0;
        for _ in 0..RUNS {
            let chunks: Vec<f64> = (0..planned)
                .map(|_| log_normal(variation, &mut rng))
                .collect();
            let whole = estimate(&chunks);
            if (whole.low()..=whole.high()).contains(&TRUTH) {
                covered += 1;
            }
            match decide(&chunks, TRUTH).passes {
                Some(true) => passed += 1,
                Some(false) => failed += 1,
                None => {}
            }
        }
        let share = |count: usize| count as f64 / RUNS as f64;
        Outcomes {
            covered: share(covered),
            passed: share(passed),
            failed: share(failed),
        }
    }

    /// The manual's table is this simulation's, line for line.
    #[test]
    fn intervals_cover_and_verdicts_err_as_the_manual_says() {
        let manual = include_str!("../../docs/ci.md");
        let cases = [(0.2, 0.94, 0.035), (0.5, 0.92, 0.05), (1.0, 0.89, 0.075)];
        let mut missing = Vec::new();
        for planned in [8, 32, 128] {
            for (variation, least_covered, most_wrong) in cases {
                let outcomes = simulate(variation, planned);
                let wrong = outcomes.passed + outcomes.failed;
                assert!(
                    outcomes.covered >= least_covered && wrong <= most_wrong,
                    "{planned} chunks, CV {variation}"
                );
                let row = format!(
                    "| {planned} | {variation:.1} | {:.1}% | {:.1}% | {:.1}% |",
                    100.0 * outcomes.covered,
                    100.0 * outcomes.passed,
                    100.0 * outcomes.failed
                );
                if !manual.contains(&row) {
                    missing.push(row);
                }
            }
        }
        assert!(
            missing.is_empty(),
            "docs/ci.md lacks:\n{}",
            missing.join("\n")
        );
    }

    /// Whether `units` units with the value and spread of those `seen` would be clear of `limit`.
    fn would_decide(seen: Mean, units: usize, limit: f64) -> bool {
        let shrinkage = (seen.units as f64 / units as f64).sqrt();
        let mean = Mean {
            value: seen.value,
            standard_error: seen.standard_error.map(|error| error * shrinkage),
            units,
        };
        let estimate = mean.multiplicative();
        let [low, high] =
            deciding_interval(&estimate, units, FINAL_ERROR, Scale::Logarithmic).unwrap();
        high <= limit || low > limit
    }

    #[test]
    fn the_advised_number_of_units_decides_and_much_fewer_do_not() {
        for (units, limit) in [(2, 1.0), (8, 0.016), (32, 0.0147)] {
            let seen = Mean::of([0.011, 0.019].into_iter().cycle().take(units));
            let advised =
                units_to_decide(&seen.multiplicative(), units, limit, Scale::Logarithmic).unwrap();
            let fewer = advised * 9 / 10;
            assert!(
                would_decide(seen, advised, limit) && !would_decide(seen, fewer, limit),
                "{units} units: {advised}"
            );
        }
    }
}
