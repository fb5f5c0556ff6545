//! Estimates and their 95% intervals. The chunk or the prompt is the independent unit, never the
//! token.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The probability that lies beyond each end of a 95% interval.
pub const TAIL_95: f64 = 0.025;
/// A mean whose interval would reach this many times higher is lost in its own error.
const MEANINGLESS_FACTOR: f64 = 1e6;

/// A measured value with its 95% interval, which is null below two independent units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub value: f64,
    pub ci95: Option<[f64; 2]>,
}

impl Estimate {
    /// A value without an interval.
    pub fn bare(value: f64) -> Self {
        Self { value, ci95: None }
    }

    /// Applies a monotonic function to the value and both ends.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let ci95 = self.ci95.and_then(|ends| {
            let [a, b] = ends.map(&function);
            // JSON has no infinity: an unbounded interval is no interval.
            if_finite([a.min(b), a.max(b)])
        });
        Self {
            value: function(self.value),
            ci95,
        }
    }

    /// Widens the interval, if there is one, until it reaches down to `least` and up to `most`.
    pub fn reaching(self, least: f64, most: f64) -> Self {
        Self {
            ci95: self
                .ci95
                .map(|[low, high]| [low.min(least), high.max(most)]),
            ..self
        }
    }

    /// Cuts the interval to what the figure can be. It still holds the value.
    pub fn with_ends_within(self, least: f64, most: f64) -> Self {
        let cut = Self {
            ci95: self.ci95.map(|ends| ends.map(|end| end.clamp(least, most))),
            ..self
        };
        cut.reaching(self.value, self.value)
    }

    /// The interval's lower end, or the value if there is no interval.
    pub fn low(&self) -> f64 {
        self.ci95.map_or(self.value, |[low, _]| low)
    }

    /// The interval's upper end, or the value if there is no interval.
    pub fn high(&self) -> f64 {
        self.ci95.map_or(self.value, |[_, high]| high)
    }
}

/// The ends of an interval, if both are finite.
pub(super) fn if_finite([low, high]: [f64; 2]) -> Option<[f64; 2]> {
    (low.is_finite() && high.is_finite()).then_some([low, high])
}

/// The t value that `units` independent units exceed with probability `tail`.
pub fn t_quantile(tail: f64, units: usize) -> f64 {
    let degrees_of_freedom = units.max(2) - 1;
    StudentsT::new(0.0, 1.0, degrees_of_freedom as f64)
        .expect("at least one degree of freedom")
        .inverse_cdf(1.0 - tail)
}

/// A ratio of sums over independent units, with its linearised standard error.
/// With equal weights that is the plain mean and its usual error.
#[derive(Clone, Copy, Debug)]
pub struct Mean {
    pub value: f64,
    /// `None` below two units.
    pub standard_error: Option<f64>,
    pub units: usize,
}

impl Mean {
    /// The plain mean of one value from each unit.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        Self::ratio(values.into_iter().map(|value| (value, 1.0)))
    }

    /// The mean of units that each give their own mean and a weight, such as a number of tokens.
    pub fn weighted(units: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let units = units.into_iter();
        Self::ratio(units.map(|(mean, weight)| (mean * weight, weight)))
    }

    /// The sum of the units' totals over the sum of their weights. Each gives `(total, weight)`.
    pub fn ratio(units: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let units: Vec<_> = units.into_iter().collect();
        let all_totals: f64 = units.iter().map(|(total, _)| total).sum();
        let all_weights: f64 = units.iter().map(|(_, weight)| weight).sum();
        let value = all_totals / all_weights;

        let count = units.len() as f64;
        let squared_residuals: f64 = units
            .iter()
            .map(|(total, weight)| (total - value * weight).powi(2))
            .sum();
        let standard_error = (squared_residuals * count / (count - 1.0)).sqrt() / all_weights;
        Self {
            value,
            standard_error: (units.len() > 1).then_some(standard_error),
            units: units.len(),
        }
    }

    /// Widens the error to allow for figures that were printed in steps of `resolution`.
    pub fn widened(self, resolution: f64) -> Self {
        Self {
            standard_error: self.standard_error.map(|error| error + resolution / 2.0),
            ..self
        }
    }

    fn half_width(&self) -> Option<f64> {
        Some(t_quantile(TAIL_95, self.units) * self.standard_error?)
    }

    /// The mean with the usual interval, mean ± t SE.
    pub fn symmetric(&self) -> Estimate {
        let ends = |half_width: f64| [self.value - half_width, self.value + half_width];
        Estimate {
            value: self.value,
            ci95: self.half_width().map(ends),
        }
    }

    /// The mean with the interval mean x exp(±t SE / mean), for quantities like KLD that are
    /// positive and skewed.
    pub fn multiplicative(&self) -> Estimate {
        let ends = |half_width: f64| {
            let factor = (half_width / self.value).exp();
            if self.value > 0.0 && factor < MEANINGLESS_FACTOR {
                return [self.value / factor, self.value * factor];
            }
            // A mean of 0, or one lost in the rounding of a program's output, has no logarithm.
            [self.value.min(0.0), self.value.max(0.0) + half_width]
        };
        Estimate {
            value: self.value,
            ci95: self.half_width().map(ends),
        }
    }

    /// How much the units differ, relative to their mean: the coefficient of variation. `None`
    /// below two units, and for a mean that is not positive.
    pub fn variation(&self) -> Option<f64> {
        let deviation = self.standard_error? * (self.units as f64).sqrt();
        (self.value > 0.0).then_some(deviation / self.value)
    }
}

/// From each unit's total on two sides, how many times the second side's the first is over all.
/// `None` if the second's is 0.
pub fn multiple(totals: Vec<(f64, f64)>) -> Option<Estimate> {
    let of_second: f64 = totals.iter().map(|(_, second)| second).sum();
    (of_second > 0.0).then(|| Mean::ratio(totals).multiplicative())
}

/// The value that a standard normal variable exceeds with probability `tail`.
pub fn z_quantile(tail: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - tail)
}

/// A share of independent trials, with Wilson's interval.
pub fn wilson(share: f64, trials: usize) -> Estimate {
    // The half-width of a normal distribution's central 95%, in standard deviations.
    const Z: f64 = 1.959_963_984_540_054;
    Estimate {
        value: share,
        ci95: (trials >= 2).then(|| wilson_ends(share, trials, Z)),
    }
}

/// All shares that lie within `z` standard errors of the one that was seen.
pub(super) fn wilson_ends(share: f64, trials: usize, z: f64) -> [f64; 2] {
    let n = trials as f64;
    let centre = share + z * z / (2.0 * n);
    let half_width = z * (share * (1.0 - share) / n + z * z / (4.0 * n * n)).sqrt();
    let divisor = 1.0 + z * z / n;
    let low = (centre - half_width) / divisor;
    let high = (centre + half_width) / divisor;
    // `clamp` would panic on a share that is NaN, which a damaged record can give.
    [low.max(0.0).min(share), high.min(1.0).max(share)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    #[test]
    fn intervals_match_values_worked_by_table() {
        // Mean 3, SE sqrt(2.5 / 5), t(4) = 2.776445.
        let mean = Mean::of([1.0, 2.0, 3.0, 4.0, 5.0]);
        assert!((mean.symmetric().high() - 4.963_243).abs() < 1e-5);
        assert!((mean.multiplicative().high() - 3.0 * (1.963_243f64 / 3.0).exp()).abs() < 1e-5);

        let share = wilson(0.8, 10);
        assert!((share.low() - 0.490_162).abs() < 1e-5);
        assert!((share.high() - 0.943_318).abs() < 1e-5);
    }

    #[test]
    fn one_unit_has_no_interval_and_zero_stays_zero() {
        assert_eq!(Mean::of([2.0]).multiplicative(), Estimate::bare(2.0));
        assert_eq!(Mean::of([0.0, 0.0]).multiplicative().ci95, Some([0.0, 0.0]));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]

        #[test]
        fn equal_weights_give_the_plain_standard_error(
            values in vec(0f64..9.0, 2..40),
            weight in 1f64..500.0,
        ) {
            let n = values.len() as f64;
            let mean = values.iter().sum::<f64>() / n;
            let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
            let error = (squares / (n - 1.0) / n).sqrt();

            let ours = Mean::weighted(values.iter().map(|&value| (value, weight)));
            prop_assert!((ours.value - mean).abs() < 1e-12);
            prop_assert!((ours.standard_error.unwrap() - error).abs() < 1e-12);
        }
    }
}
