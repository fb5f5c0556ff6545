//! From values to shares of an axis, with round ticks.

use crate::document::plot::Tick;

/// A linear axis is divided into at most this many steps.
const MOST_STEPS: f64 = 7.0;
/// A linear axis never needs as many ticks, even with its padding.
const MOST_LINEAR_TICKS: u32 = 12;
const MOST_DECIMALS: f64 = 12.0;
/// The share of the values' span that is left free at each end of an axis.
const PADDING: f64 = 0.04;

/// A logarithmic axis skips decades in order to have at most this many steps.
const MOST_DECADE_STEPS: u32 = 9;
/// A logarithmic axis spans at least this many decades, which always hold two ticks.
const LEAST_DECADES: f64 = 0.7;
/// One that spans at most this many has ticks between the powers of ten.
const FEW_DECADES: f64 = 3.0;
/// The room that a logarithmic axis adds for zeros, relative to the rest.
const ZERO_LANE: f64 = 0.12;
/// The share of the axis at which zeros lie, inside that lane.
const ZERO_SHARE: f64 = 0.03;

/// The values that an axis covers, and those that it marks.
pub struct Scale {
    /// In decades, if the axis is logarithmic.
    range: Range,
    is_logarithmic: bool,
    pub ticks: Vec<Tick>,
}

#[derive(Clone, Copy)]
struct Range {
    low: f64,
    high: f64,
}

impl Range {
    fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// The range of the finite values, if there are any.
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut finite = values.filter(|value| value.is_finite());
        let first = finite.next()?;
        let mut range = Self::new(first, first);
        for value in finite {
            range.low = range.low.min(value);
            range.high = range.high.max(value);
        }
        Some(range)
    }

    fn span(self) -> f64 {
        self.high - self.low
    }

    fn padded(self, padding: f64) -> Self {
        Self::new(self.low - padding, self.high + padding)
    }
}

impl Scale {
    /// A linear scale that holds all the values, with ticks at least `least_step` apart.
    pub fn linear(values: &[f64], least_step: f64) -> Self {
        let data = Range::of(values.iter().copied()).unwrap_or(Range::new(0.0, 1.0));
        // Values that are all alike get a span in proportion to their size.
        let values_differ = data.span() > 1e-9 * data.high.abs();
        let span = if values_differ {
            data.span()
        } else {
            (0.2 * data.high.abs()).max(1e-3)
        };
        let range = if data.span() < span {
            data.padded(span / 2.0)
        } else {
            data.padded(PADDING * span)
        };
        let step = round_step(span).max(least_step);
        Self {
            range,
            is_logarithmic: false,
            ticks: linear_ticks(range, step),
        }
    }

    /// A logarithmic scale that holds all the values. Those that are not positive
    /// get a lane below it.
    pub fn logarithmic(values: &[f64]) -> Self {
        let positive = values.iter().filter(|value| **value > 0.0);
        let data = Range::of(positive.map(|value| value.log10())).unwrap_or(Range::new(-6.0, -5.0));
        let lacking = (LEAST_DECADES - data.span()) / 2.0;
        let mut range = data.padded(lacking.max(PADDING * data.span()));
        let mut ticks = logarithmic_ticks(range);

        if values.iter().any(|value| *value <= 0.0) {
            range.low -= ZERO_LANE * range.span();
            ticks.push(Tick {
                value: 0.0,
                label: "0".into(),
            });
        }
        Self {
            range,
            is_logarithmic: true,
            ticks,
        }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let position = if self.is_logarithmic {
            value.max(0.0).log10()
        } else {
            value
        };
        let least = if position == f64::NEG_INFINITY {
            ZERO_SHARE
        } else {
            0.0
        };
        let share = (position - self.range.low) / self.range.span();
        share.clamp(least, 1.0)
    }
}

/// The smallest step of 1, 2 or 5 times a power of ten that divides `span` into few enough parts.
fn round_step(span: f64) -> f64 {
    let power_of_ten = 10f64.powf((span / MOST_STEPS).log10().floor());
    [1.0, 2.0, 5.0, 10.0]
        .into_iter()
        .map(|factor| factor * power_of_ten)
        .find(|step| span / step <= MOST_STEPS)
        .unwrap_or(span)
}

/// A tick at each multiple of `step` within the range.
fn linear_ticks(range: Range, step: f64) -> Vec<Tick> {
    let decimals = (-step.log10().floor()).clamp(0.0, MOST_DECIMALS) as usize;
    let first_multiple = (range.low / step).ceil();
    (0..MOST_LINEAR_TICKS)
        .map(|index| (first_multiple + f64::from(index)) * step)
        .filter(|value| *value <= range.high)
        .map(|value| Tick {
            value,
            label: format!("{value:.decimals$}"),
        })
        .collect()
}

/// Ticks at powers of ten, from the top down. A short axis also has them at 2 and 5 times those.
fn logarithmic_ticks(decades: Range) -> Vec<Tick> {
    let factors: &[f64] = if decades.span() <= FEW_DECADES {
        &[1.0, 2.0, 5.0]
    } else {
        &[1.0]
    };
    let stride = (decades.span() / f64::from(MOST_DECADE_STEPS)).ceil();
    let mut ticks = Vec::new();
    for step in 0..=MOST_DECADE_STEPS {
        let decade = decades.high.floor() - f64::from(step) * stride;
        for &factor in factors {
            if (decades.low..=decades.high).contains(&(decade + factor.log10())) {
                ticks.push(decade_tick(factor, decade));
            }
        }
    }
    ticks
}

/// The tick at `factor` times ten to the `decade`, in scientific notation only when tiny or huge.
fn decade_tick(factor: f64, decade: f64) -> Tick {
    let value = factor * 10f64.powf(decade);
    let label = if (-6.0..6.0).contains(&decade) {
        let decimals = (-decade).max(0.0) as usize;
        format!("{value:.decimals$}")
    } else {
        format!("{factor}e{decade}")
    };
    Tick { value, label }
}
