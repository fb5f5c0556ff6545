//! Estimates and their 95% intervals. The chunk or the prompt is the independent unit, never the token.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// One side of a 95% interval.
pub const TAIL_95: f64 = 0.025;

/// A measured value with its 95% interval, which is null below two independent units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub value: f64,
    pub ci95: Option<[f64; 2]>,
}

impl Estimate {
    pub fn bare(value: f64) -> Self {
        Self { value, ci95: None }
    }

    /// Applies a monotonic function to the value and both ends.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let ends = |ends: [f64; 2]| {
            let [a, b] = ends.map(&function);
            [a.min(b), a.max(b)]
        };
        // JSON has no infinity: an unbounded interval is no interval.
        let ci95 = self
            .ci95
            .map(ends)
            .filter(|ends| ends.iter().all(|end| end.is_finite()));
        Self {
            value: function(self.value),
            ci95,
        }
    }

    /// With its interval, if it has one, widened to take in both of these.
    pub fn reaching(self, low: f64, high: f64) -> Self {
        Self {
            ci95: self.ci95.map(|ends| [ends[0].min(low), ends[1].max(high)]),
            ..self
        }
    }

    /// With its interval cut to what the figure can be. It still holds the value.
    pub fn with_ends_within(self, least: f64, most: f64) -> Self {
        let cut = Self {
            ci95: self.ci95.map(|ends| ends.map(|end| end.clamp(least, most))),
            ..self
        };
        cut.reaching(self.value, self.value)
    }

    pub fn low(&self) -> f64 {
        self.ci95.map_or(self.value, |[low, _]| low)
    }

    pub fn high(&self) -> f64 {
        self.ci95.map_or(self.value, |[_, high]| high)
    }
}

/// The t value that `units` independent units exceed with probability `tail`.
pub fn t_quantile(tail: f64, units: usize) -> f64 {
    StudentsT::new(0.0, 1.0, (units.max(2) - 1) as f64)
        .expect("at least one degree of freedom")
        .inverse_cdf(1.0 - tail)
}

/// A ratio of sums over independent units, with its linearised standard error.
/// With equal weights that is the plain mean and its usual error.
#[derive(Clone, Copy, Debug)]
pub struct Mean {
    pub value: f64,
    pub standard_error: Option<f64>,
    pub units: usize,
}

impl Mean {
    /// Each unit gives its own mean and its weight, such as its number of tokens.
    pub fn weighted(units: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::ratio(
            units
                .into_iter()
                .map(|(mean, weight)| (mean * weight, weight)),
        )
    }

    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        Self::ratio(values.into_iter().map(|value| (value, 1.0)))
    }

    pub fn ratio(units: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let units: Vec<_> = units.into_iter().collect();
        let count = units.len() as f64;
        let below: f64 = units.iter().map(|unit| unit.1).sum();
        let value = units.iter().map(|unit| unit.0).sum::<f64>() / below;
        let squares: f64 = units
            .iter()
            .map(|(above, below)| (above - value * below).powi(2))
            .sum();
        let standard_error =
            (units.len() > 1).then(|| (squares * count / (count - 1.0)).sqrt() / below);
        Self {
            value,
            standard_error,
            units: units.len(),
        }
    }

    /// Allows for figures that were printed in steps of `resolution`.
    pub fn widened(self, resolution: f64) -> Self {
        Self {
            standard_error: self.standard_error.map(|error| error + resolution / 2.0),
            ..self
        }
    }

    fn half_width(&self) -> Option<f64> {
        Some(t_quantile(TAIL_95, self.units) * self.standard_error?)
    }

    pub fn symmetric(&self) -> Estimate {
        Estimate {
            value: self.value,
            ci95: self
                .half_width()
                .map(|half| [self.value - half, self.value + half]),
        }
    }

    /// mean x exp(±t SE / mean), for quantities like KLD that are positive and skewed.
    pub fn multiplicative(&self) -> Estimate {
        let ends = |half: f64| match (half / self.value).exp() {
            factor if self.value > 0.0 && factor < 1e6 => {
                [self.value / factor, self.value * factor]
            }
            // A mean of 0, or one lost in the rounding of a program's output, has no logarithm.
            _ => [self.value.min(0.0), self.value.max(0.0) + half],
        };
        Estimate {
            value: self.value,
            ci95: self.half_width().map(ends),
        }
    }

    /// How much the units differ, relative to their mean.
    pub fn variation(&self) -> Option<f64> {
        self.standard_error
            .filter(|_| self.value > 0.0)
            .map(|error| error * (self.units as f64).sqrt() / self.value)
    }
}

/// Wilson's interval for a share of independent trials.
pub fn wilson(share: f64, trials: usize) -> Estimate {
    const Z: f64 = 1.959_963_984_540_054;
    let n = trials as f64;
    let centre = share + Z * Z / (2.0 * n);
    let half = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
    let [low, high] = [centre - half, centre + half].map(|end| end / (1.0 + Z * Z / n));
    Estimate {
        value: share,
        ci95: (trials > 1).then_some([low.clamp(0.0, share), high.clamp(share, 1.0)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn intervals_match_values_worked_by_table() {
        // Mean 3, SE sqrt(2.5 / 5), t(4) = 2.776445.
        let mean = Mean::of([1.0, 2.0, 3.0, 4.0, 5.0]);
        assert!((mean.symmetric().high() - 4.963_243).abs() < 1e-5);
        assert!((mean.multiplicative().high() - 3.0 * (1.963_243f64 / 3.0).exp()).abs() < 1e-5);
        let share = wilson(0.8, 10);
        assert!((share.low() - 0.490_162).abs() < 1e-5 && (share.high() - 0.943_318).abs() < 1e-5);
    }

    #[test]
    fn one_unit_has_no_interval_and_zero_stays_zero() {
        assert_eq!(Mean::of([2.0]).multiplicative(), Estimate::bare(2.0));
        assert_eq!(Mean::of([0.0, 0.0]).multiplicative().ci95, Some([0.0, 0.0]));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]
        #[test]
        fn equal_weights_give_the_plain_standard_error(values in prop::collection::vec(0f64..9.0, 2..40), weight in 1f64..500.0) {
            let n = values.len() as f64;
            let mean = values.iter().sum::<f64>() / n;
            let error = (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1.0) / n).sqrt();
            let ours = Mean::weighted(values.iter().map(|&value| (value, weight)));
            prop_assert!((ours.value - mean).abs() < 1e-12 && (ours.standard_error.unwrap() - error).abs() < 1e-12);
        }
    }
}
