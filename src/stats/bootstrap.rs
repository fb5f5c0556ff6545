//! Seeded bootstrap over chunks or prompts, for figures that are not plain means.

use super::Estimate;
use super::interval::{TAIL_95, t_quantile};
use rand::Rng;

const REPLICATES: usize = 1000;

/// For each replicate, how often each unit was drawn.
pub struct Resamples {
    units: usize,
    counts: Vec<Vec<f64>>,
}

impl Resamples {
    /// Figures drawn from the same units share a `purpose`, so that they vary together.
    pub fn new(units: usize, seed: u64, purpose: &str) -> Self {
        let mut rng = crate::seeded::stream(seed, purpose);
        let mut draw = || {
            let mut counts = vec![0.0; units];
            (0..units).for_each(|_| counts[rng.random_range(0..units)] += 1.0);
            counts
        };
        Self {
            units,
            counts: (0..if units > 1 { REPLICATES } else { 0 })
                .map(|_| draw())
                .collect(),
        }
    }

    /// The sum of the units' first values over the sum of their second.
    pub fn ratio(&self, units: &[(f64, f64)]) -> Replicated {
        self.replicate(|counts| {
            let sums = units
                .iter()
                .zip(counts)
                .fold((0.0, 0.0), |sums, (unit, count)| {
                    (sums.0 + unit.0 * count, sums.1 + unit.1 * count)
                });
            sums.0 / sums.1
        })
    }

    /// Quantiles of the pooled values of all units, interpolated as llama-perplexity does.
    pub fn quantiles(&self, units: &[Vec<f64>], shares: &[f64]) -> Vec<Estimate> {
        let mut pooled: Vec<(f64, usize)> = units
            .iter()
            .enumerate()
            .flat_map(|(unit, values)| values.iter().map(move |&value| (value, unit)))
            .collect();
        pooled.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Each unit's count in each of a few stretches lets a replicate skip most of the values.
        let stretch = (pooled.len() * units.len()).isqrt().max(1);
        let tallies: Vec<Vec<f64>> = pooled
            .chunks(stretch)
            .map(|values| {
                let mut tally = vec![0.0; units.len()];
                values.iter().for_each(|&(_, unit)| tally[unit] += 1.0);
                tally
            })
            .collect();
        let all = |counts: &[f64]| -> Vec<f64> {
            let weights: Vec<f64> = tallies
                .iter()
                .map(|tally| tally.iter().zip(counts).map(|(a, b)| a * b).sum())
                .collect();
            let last = weights.iter().sum::<f64>() - 1.0;
            let at_rank = |mut rank: f64| {
                let mut skipped = 0;
                while skipped + 1 < weights.len() && rank >= weights[skipped] {
                    rank -= weights[skipped];
                    skipped += 1;
                }
                let found = pooled[skipped * stretch..].iter().find(|&&(_, unit)| {
                    rank -= counts[unit];
                    rank < 0.0
                });
                found.map_or(f64::NAN, |found| found.0)
            };
            shares
                .iter()
                .map(|share| {
                    let rank = share * last;
                    let below = at_rank(rank.floor());
                    below + (at_rank(rank.ceil()) - below) * rank.fract()
                })
                .collect()
        };
        let replicates: Vec<Vec<f64>> = self.counts.iter().map(|counts| all(counts)).collect();
        let values = all(&vec![1.0; self.units]).into_iter().enumerate();
        values
            .map(|(index, value)| {
                Replicated {
                    value,
                    units: self.units,
                    replicates: replicates.iter().map(|row| row[index]).collect(),
                }
                .estimate()
            })
            .collect()
    }

    fn replicate(&self, figure: impl Fn(&[f64]) -> f64) -> Replicated {
        let replicates = self.counts.iter().map(|counts| figure(counts)).collect();
        Replicated {
            value: figure(&vec![1.0; self.units]),
            units: self.units,
            replicates,
        }
    }
}

/// A figure with its value in every replicate.
#[derive(Clone, Debug)]
pub struct Replicated {
    value: f64,
    units: usize,
    replicates: Vec<f64>,
}

impl Replicated {
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self {
            value: function(self.value),
            replicates: self.replicates.into_iter().map(function).collect(),
            ..self
        }
    }

    /// One figure from several, replicate by replicate.
    pub fn combine(parts: &[Self], function: impl Fn(&[f64]) -> f64) -> Option<Self> {
        let replicates = parts.iter().map(|part| part.replicates.len()).min()?;
        let apply =
            |pick: &dyn Fn(&Self) -> f64| function(&parts.iter().map(pick).collect::<Vec<_>>());
        Some(Self {
            value: apply(&|part| part.value),
            units: parts.iter().map(|part| part.units).min()?,
            replicates: (0..replicates)
                .map(|index| apply(&|part| part.replicates[index]))
                .collect(),
        })
    }

    /// The percentile interval. On few units that is too narrow, so it is stretched to the width of
    /// a t interval: by t/z, and by the sqrt(n / (n - 1)) that resampling loses.
    pub fn estimate(&self) -> Estimate {
        let mut sorted: Vec<f64> = self
            .replicates
            .iter()
            .copied()
            .filter(|value| value.is_finite())
            .collect();
        if sorted.is_empty() {
            return Estimate::bare(self.value);
        }
        sorted.sort_by(f64::total_cmp);
        let n = self.units as f64;
        let stretch = t_quantile(TAIL_95, self.units) / 1.96 * (n / (n - 1.0)).sqrt();
        let end = |share: f64| {
            self.value
                + (sorted[(share * (sorted.len() - 1) as f64).round() as usize] - self.value)
                    * stretch
        };
        Estimate {
            value: self.value,
            ci95: Some([
                end(TAIL_95).min(self.value),
                end(1.0 - TAIL_95).max(self.value),
            ]),
        }
    }

    /// For scores and percentages.
    pub fn out_of_100(&self) -> Estimate {
        self.estimate().map(|value| value.clamp(0.0, 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::interval::Mean;
    use proptest::prelude::*;
    use rand::Rng;

    proptest! {
        #![proptest_config(crate::seeded::cases(32))]
        #[test]
        fn quantiles_match_a_plain_sort(units in prop::collection::vec(prop::collection::vec(0f64..1.0, 1..50), 1..9), share in 0f64..=1.0) {
            let mut all = units.concat();
            all.sort_by(f64::total_cmp);
            let rank = share * (all.len() - 1) as f64;
            let expected = all[rank.floor() as usize] * (1.0 - rank.fract()) + all[rank.ceil() as usize] * rank.fract();
            let found = Resamples::new(units.len(), 1, "test").quantiles(&units, &[share])[0];
            prop_assert!((found.value - expected).abs() < 1e-12);
            prop_assert_eq!(found.ci95.is_some(), units.len() > 1);
        }
    }

    #[test]
    fn a_bootstrapped_mean_is_about_as_wide_as_its_t_interval() {
        let mut rng = crate::seeded::stream(1, "values");
        for units in [4, 8, 32] {
            let values: Vec<(f64, f64)> = (0..units).map(|_| (rng.random(), 1.0)).collect();
            let width = |estimate: Estimate| estimate.high() - estimate.low();
            let ratio = width(Resamples::new(units, 1, "test").ratio(&values).estimate())
                / width(Mean::ratio(values).symmetric());
            assert!((0.85..1.15).contains(&ratio), "{units} units: {ratio}");
        }
    }
}
