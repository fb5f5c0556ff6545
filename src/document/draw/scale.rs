//! From values to shares of an axis, with round ticks.

pub struct Scale {
    low: f64,
    high: f64,
    log: bool,
    pub ticks: Vec<(f64, String)>,
}

fn range(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    values
        .filter(|value| value.is_finite())
        .map(|value| (value, value))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

impl Scale {
    pub fn linear(values: impl Iterator<Item = f64>, least_step: f64) -> Self {
        let (low, high) = range(values).unwrap_or((0.0, 1.0));
        let span = if high - low > 1e-9 * high.abs() {
            high - low
        } else {
            (0.2 * high.abs()).max(1e-3)
        };
        let (low, high) = if high - low < span {
            (low - span / 2.0, high + span / 2.0)
        } else {
            (low - 0.04 * span, high + 0.04 * span)
        };
        let decade = 10f64.powf((span / 7.0).log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * decade)
            .into_iter()
            .find(|step| span / step <= 7.0)
            .unwrap_or(span)
            .max(least_step);
        let decimals = (-step.log10().floor()).clamp(0.0, 12.0) as usize;
        let ticks = (0..12)
            .map(|index| ((low / step).ceil() + f64::from(index)) * step)
            .filter(|tick| *tick <= high)
            .map(|tick| (tick, format!("{tick:.decimals$}")));
        Self {
            low,
            high,
            log: false,
            ticks: ticks.collect(),
        }
    }

    pub fn logarithmic(mut values: impl Iterator<Item = f64> + Clone) -> Self {
        let (low, high) = range(values.clone().filter(|value| *value > 0.0).map(f64::log10))
            .unwrap_or((-6.0, -5.0));
        let (low, high) = ((low - 0.05).floor(), (high + 0.05).ceil());
        let (stride, factors) = (
            ((high - low) / 9.0).ceil(),
            if high - low <= 2.0 {
                &[1.0, 2.0, 5.0][..]
            } else {
                &[1.0]
            },
        );
        let decades = (0..=9)
            .map(|index| high - f64::from(index) * stride)
            .filter(|decade| *decade >= low);
        let steps = decades.flat_map(|decade| {
            factors
                .iter()
                .filter(move |factor| decade < high || **factor == 1.0)
                .map(move |factor| (decade, *factor))
        });
        let mut ticks: Vec<_> = steps
            .map(|(decade, factor)| {
                let value = factor * 10f64.powf(decade);
                (
                    value,
                    if (-6.0..6.0).contains(&decade) {
                        format!("{value:.*}", (-decade).max(0.0) as usize)
                    } else {
                        format!("{factor}e{decade}")
                    },
                )
            })
            .collect();
        let has_zero = values.any(|value| value <= 0.0);
        ticks.extend(has_zero.then(|| (0.0, "0".into())));
        Self {
            low: if has_zero {
                low - 0.12 * (high - low)
            } else {
                low
            },
            high,
            log: true,
            ticks,
        }
    }

    pub fn share(&self, value: f64) -> f64 {
        let value = if self.log {
            value.max(0.0).log10()
        } else {
            value
        };
        ((value - self.low) / (self.high - self.low)).clamp(
            if value == f64::NEG_INFINITY {
                0.03
            } else {
                0.0
            },
            1.0,
        )
    }
}
