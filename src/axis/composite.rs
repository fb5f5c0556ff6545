//! One score for all axes.

use super::{AxisName, Protocol, Results};
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;

impl Results {
    /// The harmonic mean of the axes that have a score.
    pub fn composite(&self, protocol: Protocol) -> Option<Estimate> {
        let parts: Vec<Replicated> = self
            .scored()
            .filter_map(|findings| findings.resampled_score(protocol))
            .collect();
        let composite = Replicated::combine(&parts, harmonic_mean)?.out_of_100();
        // The resamplings know nothing of a widened interval, so each such axis in turn also takes
        // its own low end.
        let widened = AxisName::all().filter(|name| name.axis().declared().has_widened_score);
        let lowest = widened
            .map(|name| self.composite_with_low_end_of(name))
            .fold(composite.low(), f64::min);
        Some(Estimate {
            value: composite.value,
            ci95: composite.ci95.map(|[_, high]| [lowest, high]),
        })
    }

    fn composite_with_low_end_of(&self, lowered: AxisName) -> f64 {
        let mut scores = Vec::new();
        for name in AxisName::all() {
            match self.score(name) {
                Some(score) if name == lowered => scores.push(score.low()),
                Some(score) => scores.push(score.value),
                None => {}
            }
        }
        harmonic_mean(&scores)
    }
}

fn harmonic_mean(scores: &[f64]) -> f64 {
    let inverses: f64 = scores.iter().map(|score| 100.0 / score).sum();
    100.0 * scores.len() as f64 / inverses
}
