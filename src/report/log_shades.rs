//! The shades of a heat map whose values lie far apart.

/// Values that are all alike span no range, which could not be divided by.
const LEAST_SPAN: f64 = 1e-9;

/// A logarithmic scale from the lightest shade to the darkest.
pub struct LogShades {
    least: f64,
    most: f64,
}

impl LogShades {
    /// Over the values above 0. `None` if there is none.
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let positive: Vec<f64> = values.filter(|value| *value > 0.0).collect();
        Some(Self {
            least: positive.iter().copied().reduce(f64::min)?,
            most: positive.iter().copied().reduce(f64::max)?,
        })
    }

    /// From 0 to 1. A value below the scale gets the lightest shade.
    pub fn shade(&self, value: f64) -> f64 {
        let above_least = (value.max(self.least) / self.least).ln();
        let span = (self.most / self.least).ln().max(LEAST_SPAN);
        above_least / span
    }

    /// What the lightest and the darkest shade stand for.
    pub fn ends(&self) -> [f64; 2] {
        [self.least, self.most]
    }
}
