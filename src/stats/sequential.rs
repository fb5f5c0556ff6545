//! Deciding against a limit, with early looks that leave the error rate small.

use super::Estimate;
use super::interval::{TAIL_95, t_quantile};

const FIRST_LOOK: usize = 8;
/// One-sided error rate of the look at all the planned units.
pub const FINAL_ERROR: f64 = 0.01;
/// Shared by all earlier looks, each getting twice the one before: 0.001 and 0.002 for 8 and 16 of 32.
const EARLY_ERROR: f64 = 0.003;

/// The numbers of chunks after which to look: 8, 16, 32 and so on, then all.
pub fn looks(planned: usize) -> Vec<usize> {
    std::iter::successors(Some(FIRST_LOOK), |look| look.checked_mul(2))
        .take_while(|look| *look < planned)
        .chain([planned])
        .collect()
}

/// The one-sided error rate allowed to a decision after `seen` of `planned` units.
pub fn error_rate(seen: usize, planned: usize) -> f64 {
    if seen >= planned {
        return FINAL_ERROR;
    }
    let early = looks(planned)
        .into_iter()
        .filter(|look| *look < planned)
        .sum::<usize>()
        .max(FIRST_LOOK);
    EARLY_ERROR * seen.min(early) as f64 / early as f64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear,
    Logarithmic,
}

/// Stretches a 95% interval on `units` units until each side errs at only `error_rate`.
pub fn deciding_interval(
    estimate: &Estimate,
    units: usize,
    error_rate: f64,
    scale: Scale,
) -> Option<[f64; 2]> {
    let stretch = t_quantile(error_rate, units) / t_quantile(TAIL_95, units);
    let (value, ends) = (estimate.value, estimate.ci95?);
    let logarithmic = scale == Scale::Logarithmic && ends[0] > 0.0;
    let stretched = ends.map(|end| {
        if logarithmic {
            value * (end / value).powf(stretch)
        } else {
            value + (end - value) * stretch
        }
    });
    stretched
        .iter()
        .all(|end| end.is_finite())
        .then_some(stretched)
}

/// About how many units would put the deciding interval clear of `limit`, if value and spread stayed as they
/// are. `None` past any practical number.
pub fn units_to_decide(
    estimate: &Estimate,
    units: usize,
    limit: f64,
    scale: Scale,
) -> Option<usize> {
    const MOST_UNITS: usize = 1_000_000;
    let ends = estimate.ci95?;
    let near_end = if limit > estimate.value {
        ends[1]
    } else {
        ends[0]
    };
    let logarithmic = scale == Scale::Logarithmic && ends[0] > 0.0 && limit > 0.0;
    let distance = |point: f64| {
        if logarithmic {
            (point / estimate.value).ln()
        } else {
            point - estimate.value
        }
        .abs()
    };
    let deviation = distance(near_end) / t_quantile(TAIL_95, units) * (units as f64).sqrt();
    // More units also shrink the t value, which on very few matters more than the square root.
    let decides = |units: usize| {
        t_quantile(FINAL_ERROR, units) * deviation / (units as f64).sqrt() < distance(limit)
    };
    let steps = std::iter::successors(Some(units + 1), |units| Some(units + 1 + units / 50));
    steps
        .take_while(|units| *units <= MOST_UNITS)
        .find(|&units| decides(units))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::interval::Mean;
    use rand::Rng;

    #[test]
    fn thirty_two_chunks_get_the_documented_looks() {
        let rates: Vec<_> = looks(32)
            .into_iter()
            .map(|seen| (seen, error_rate(seen, 32)))
            .collect();
        assert_eq!(rates, [(8, 0.001), (16, 0.002), (32, 0.01)]);
        assert_eq!((looks(5), looks(100)), (vec![5], vec![8, 16, 32, 64, 100]));
    }

    /// Coverage of the 95% interval, and the shares of wrong passes and fails with the truth at the limit.
    fn simulate(variation: f64, planned: usize) -> [f64; 3] {
        const RUNS: usize = 20_000;
        let mut rng = crate::seeded::stream(42, "simulation");
        let sigma = (1.0 + variation * variation).ln().sqrt();
        let mut counts = [0; 3];
        for _ in 0..RUNS {
            let chunks: Vec<f64> = (0..planned)
                .map(|_| {
                    let normal = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt()
                        * (std::f64::consts::TAU * rng.random::<f64>()).cos();
                    (sigma * normal - sigma * sigma / 2.0).exp()
                })
                .collect();
            let estimate = |seen: usize| Mean::of(chunks[..seen].iter().copied()).multiplicative();
            let whole = estimate(planned);
            counts[0] += usize::from(whole.low() <= 1.0 && 1.0 <= whole.high());
            let mut intervals = looks(planned).into_iter().map(|seen| {
                deciding_interval(
                    &estimate(seen),
                    seen,
                    error_rate(seen, planned),
                    Scale::Logarithmic,
                )
                .unwrap()
            });
            if let Some([_, high]) = intervals.find(|[low, high]| *high <= 1.0 || *low > 1.0) {
                counts[if high <= 1.0 { 1 } else { 2 }] += 1;
            }
        }
        counts.map(|count| count as f64 / RUNS as f64)
    }

    /// The manual's table is this simulation's, line for line.
    #[test]
    fn intervals_cover_and_verdicts_err_as_the_manual_says() {
        let manual = include_str!("../../docs/ci.md");
        let mut missing = Vec::new();
        for planned in [8, 32, 128] {
            for (variation, least_covered, most_wrong) in
                [(0.2, 0.94, 0.035), (0.5, 0.92, 0.05), (1.0, 0.89, 0.075)]
            {
                let [covered, passed, failed] = simulate(variation, planned);
                assert!(
                    covered >= least_covered && passed + failed <= most_wrong,
                    "{planned} chunks, CV {variation}"
                );
                let [covered, passed, failed] =
                    [covered, passed, failed].map(|share| 100.0 * share);
                let row = format!(
                    "| {planned} | {variation:.1} | {covered:.1}% | {passed:.1}% | {failed:.1}% |"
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

    #[test]
    fn the_advised_number_of_units_decides_and_much_fewer_do_not() {
        let alternating = |units: usize| Mean::of([0.011, 0.019].into_iter().cycle().take(units));
        for (units, limit) in [(2, 1.0), (8, 0.016), (32, 0.0147)] {
            let seen = alternating(units);
            let advised =
                units_to_decide(&seen.multiplicative(), units, limit, Scale::Logarithmic).unwrap();
            let decides = |more: usize| {
                let standard_error = seen
                    .standard_error
                    .map(|error| error * (units as f64 / more as f64).sqrt());
                let estimate = Mean {
                    standard_error,
                    units: more,
                    ..seen
                }
                .multiplicative();
                let [low, high] =
                    deciding_interval(&estimate, more, FINAL_ERROR, Scale::Logarithmic).unwrap();
                high <= limit || low > limit
            };
            assert!(
                decides(advised) && !decides(advised * 9 / 10),
                "{units} units: {advised}"
            );
        }
    }
}
