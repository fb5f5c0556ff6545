//! Seeded bootstrap over chunks or prompts, for figures that are not plain means.
//!
//! A replicate draws as many units as there are, with replacement. How much a figure varies from
//! replicate to replicate gives its interval.

use super::Estimate;
use super::interval::{TAIL_95, t_quantile};
use rand::Rng;

const REPLICATES: usize = 1000;
/// The half-width of a normal distribution's central 95%, in standard deviations.
const NORMAL_95: f64 = 1.96;

/// The draws of every replicate.
pub struct Resamples {
    units: usize,
    /// For each replicate, how often each unit was drawn.
    counts: Vec<Vec<f64>>,
}

impl Resamples {
    /// Draws the replicates; a single unit gets none. Figures drawn from the same units share a
    /// `purpose`, so that they vary together.
    pub fn new(units: usize, seed: u64, purpose: &str) -> Self {
        let mut rng = crate::seeded::stream(seed, purpose);
        let replicates = if units > 1 { REPLICATES } else { 0 };
        let counts = (0..replicates)
            .map(|_| draw_counts(units, &mut rng))
            .collect();
        Self { units, counts }
    }

    /// The sum of the units' first values over the sum of their second.
    pub fn ratio(&self, units: &[(f64, f64)]) -> Replicated {
        let ratio = |counts: &Vec<f64>| counted_ratio(units, counts);
        Replicated {
            value: ratio(&self.each_unit_once()),
            units: self.units,
            replicates: self.counts.iter().map(ratio).collect(),
        }
    }

    /// Quantiles of the pooled values of all units, interpolated as llama-perplexity does. There is
    /// one for each of the `shares`, which run from 0 to 1.
    pub fn quantiles(&self, units: &[Vec<f64>], shares: &[f64]) -> Vec<Estimate> {
        let pool = Pool::of(units);
        let quantiles = |counts: &Vec<f64>| pool.counted(counts).quantiles(shares);
        let by_replicate: Vec<Vec<f64>> = self.counts.iter().map(quantiles).collect();

        let mut estimates = Vec::with_capacity(shares.len());
        for (index, value) in quantiles(&self.each_unit_once()).into_iter().enumerate() {
            let quantile = Replicated {
                value,
                units: self.units,
                replicates: by_replicate.iter().map(|found| found[index]).collect(),
            };
            estimates.push(quantile.estimate());
        }
        estimates
    }

    /// The counts that stand for the sample as it was measured.
    fn each_unit_once(&self) -> Vec<f64> {
        vec![1.0; self.units]
    }
}

/// How often each unit is drawn in one replicate.
fn draw_counts(units: usize, rng: &mut impl Rng) -> Vec<f64> {
    let mut counts = vec![0.0; units];
    for _ in 0..units {
        counts[rng.random_range(0..units)] += 1.0;
    }
    counts
}

fn counted_ratio(units: &[(f64, f64)], counts: &[f64]) -> f64 {
    let mut numerator_sum = 0.0;
    let mut denominator_sum = 0.0;
    for ((numerator, denominator), count) in units.iter().zip(counts) {
        numerator_sum += numerator * count;
        denominator_sum += denominator * count;
    }
    numerator_sum / denominator_sum
}

/// The values of all units, sorted once for every replicate.
///
/// They are cut into a few stretches. Knowing each unit's count in each stretch lets a replicate
/// skip most of the values.
struct Pool {
    sorted: Vec<PooledValue>,
    stretch_length: usize,
    /// For each stretch, how many of its values come from each unit.
    tallies: Vec<Vec<f64>>,
}

struct PooledValue {
    value: f64,
    unit: usize,
}

impl Pool {
    fn of(units: &[Vec<f64>]) -> Self {
        let mut sorted = Vec::new();
        for (unit, values) in units.iter().enumerate() {
            sorted.extend(values.iter().map(|&value| PooledValue { value, unit }));
        }
        sorted.sort_by(|a, b| a.value.total_cmp(&b.value));

        // At this length, weighing all stretches costs as much as walking through one.
        let stretch_length = (sorted.len() * units.len()).isqrt().max(1);
        let mut tallies = Vec::new();
        for stretch in sorted.chunks(stretch_length) {
            let mut tally = vec![0.0; units.len()];
            for pooled in stretch {
                tally[pooled.unit] += 1.0;
            }
            tallies.push(tally);
        }
        Self {
            sorted,
            stretch_length,
            tallies,
        }
    }

    fn counted<'a>(&'a self, counts: &'a [f64]) -> CountedPool<'a> {
        let size = |tally: &Vec<f64>| -> f64 {
            let per_unit = tally.iter().zip(counts);
            per_unit.map(|(values, count)| values * count).sum()
        };
        CountedPool {
            pool: self,
            counts,
            stretch_sizes: self.tallies.iter().map(size).collect(),
        }
    }
}

/// A pool in which each value counts as often as one replicate drew its unit.
struct CountedPool<'a> {
    pool: &'a Pool,
    counts: &'a [f64],
    /// How many values each stretch holds when they are counted so.
    stretch_sizes: Vec<f64>,
}

impl CountedPool<'_> {
    fn quantiles(&self, shares: &[f64]) -> Vec<f64> {
        let last_rank = self.stretch_sizes.iter().sum::<f64>() - 1.0;
        shares
            .iter()
            .map(|share| self.interpolated_at(share * last_rank))
            .collect()
    }

    fn interpolated_at(&self, rank: f64) -> f64 {
        let below = self.value_at(rank.floor());
        let above = self.value_at(rank.ceil());
        below + (above - below) * rank.fract()
    }

    /// The value that has `rank` others before it, or NaN past the end.
    fn value_at(&self, mut rank: f64) -> f64 {
        let mut stretch = 0;
        while stretch + 1 < self.stretch_sizes.len() && rank >= self.stretch_sizes[stretch] {
            rank -= self.stretch_sizes[stretch];
            stretch += 1;
        }
        for pooled in &self.pool.sorted[stretch * self.pool.stretch_length..] {
            rank -= self.counts[pooled.unit];
            if rank < 0.0 {
                return pooled.value;
            }
        }
        f64::NAN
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
    /// Applies a function to the value and to every replicate.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self {
            value: function(self.value),
            units: self.units,
            replicates: self.replicates.into_iter().map(function).collect(),
        }
    }

    /// Makes one figure from several, replicate by replicate. `None` if there are no parts.
    pub fn combine(parts: &[Self], function: impl Fn(&[f64]) -> f64) -> Option<Self> {
        let units = parts.iter().map(|part| part.units).min()?;
        let shared_replicates = parts.iter().map(|part| part.replicates.len()).min()?;
        let values: Vec<f64> = parts.iter().map(|part| part.value).collect();
        let in_replicate = |index: usize| {
            let values: Vec<f64> = parts.iter().map(|part| part.replicates[index]).collect();
            function(&values)
        };
        Some(Self {
            value: function(&values),
            units,
            replicates: (0..shared_replicates).map(in_replicate).collect(),
        })
    }

    /// The value with its percentile interval. On few units that is too narrow, so it is stretched
    /// to the width of a t interval: by t/z, and by the sqrt(n / (n - 1)) that resampling loses.
    pub fn estimate(&self) -> Estimate {
        let mut sorted = self.replicates.clone();
        sorted.retain(|value| value.is_finite());
        if sorted.is_empty() {
            return Estimate::bare(self.value);
        }
        sorted.sort_by(f64::total_cmp);

        let n = self.units as f64;
        let stretch = t_quantile(TAIL_95, self.units) / NORMAL_95 * (n / (n - 1.0)).sqrt();
        let stretched_percentile = |share: f64| {
            let rank = (share * (sorted.len() - 1) as f64).round();
            self.value + (sorted[rank as usize] - self.value) * stretch
        };
        let low = stretched_percentile(TAIL_95).min(self.value);
        let high = stretched_percentile(1.0 - TAIL_95).max(self.value);
        Estimate {
            value: self.value,
            ci95: Some([low, high]),
        }
    }

    /// The [estimate](Self::estimate) of a score or a percentage, kept between 0 and 100.
    pub fn out_of_100(&self) -> Estimate {
        self.estimate().map(|value| value.clamp(0.0, 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::interval::Mean;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use rand::Rng;

    proptest! {
        #![proptest_config(crate::seeded::cases(32))]

        #[test]
        fn quantiles_match_a_plain_sort(
            units in vec(vec(0f64..1.0, 1..50), 1..9),
            share in 0f64..=1.0,
        ) {
            let mut all = units.concat();
            all.sort_by(f64::total_cmp);
            let rank = share * (all.len() - 1) as f64;
            let below = all[rank.floor() as usize];
            let above = all[rank.ceil() as usize];
            let expected = below * (1.0 - rank.fract()) + above * rank.fract();

            let found = Resamples::new(units.len(), 1, "test").quantiles(&units, &[share])[0];
            prop_assert!((found.value - expected).abs() < 1e-12);
            prop_assert_eq!(found.ci95.is_some(), units.len() > 1);
        }
    }

    #[test]
    fn a_bootstrapped_mean_is_about_as_wide_as_its_t_interval() {
        let width = |estimate: Estimate| estimate.high() - estimate.low();
        let mut rng = crate::seeded::stream(1, "values");
        for units in [4, 8, 32] {
            let values: Vec<(f64, f64)> = (0..units).map(|_| (rng.random(), 1.0)).collect();
            let bootstrapped = Resamples::new(units, 1, "test").ratio(&values).estimate();
            let by_formula = Mean::ratio(values).symmetric();
            let ratio = width(bootstrapped) / width(by_formula);
            assert!((0.85..1.15).contains(&ratio), "{units} units: {ratio}");
        }
    }
}
