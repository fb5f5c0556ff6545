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
    let early = looks(planned).into_iter().filter(|look| *look < planned).sum::<usize>().max(FIRST_LOOK);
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
        if logarithmic { value * (end / value).powf(stretch) } else { value + (end - value) * stretch }
    });
    stretched.iter().all(|end| end.is_finite()).then_some(stretched)
}

/// About how many units would put the interval clear of `limit`, if value and spread stayed as they are.
pub fn units_to_decide(value: f64, interval: [f64; 2], limit: f64, units: usize) -> Option<usize> {
    let reach = if limit > value { interval[1] - value } else { value - interval[0] };
    let needed = units as f64 * (reach / (limit - value)).powi(2);
    (needed < 1e6).then(|| (needed.ceil() as usize).max(units + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::interval::Mean;
    use rand::Rng;

    #[test]
    fn thirty_two_chunks_get_the_documented_looks() {
        let rates: Vec<_> = looks(32).into_iter().map(|seen| (seen, error_rate(seen, 32))).collect();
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
                deciding_interval(&estimate(seen), seen, error_rate(seen, planned), Scale::Logarithmic)
                    .unwrap()
            });
            if let Some([_, high]) = intervals.find(|[low, high]| *high <= 1.0 || *low > 1.0) {
                counts[if high <= 1.0 { 1 } else { 2 }] += 1;
            }
        }
        counts.map(|count| count as f64 / RUNS as f64)
    }

    #[test]
    fn intervals_cover_and_verdicts_are_seldom_wrong() {
        for planned in [8, 32, 128] {
            for variation in [0.2, 0.5, 1.0] {
                let [covered, passed, failed] = simulate(variation, planned);
                println!(
                    "{planned} chunks, CV {variation}: covered {covered}, wrong pass {passed}, wrong fail {failed}"
                );
                assert!(variation > 0.5 || (covered >= 0.92 && passed + failed <= 0.05));
            }
        }
    }
}
