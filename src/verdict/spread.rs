//! How far one candidate's figures move from run to run.

use super::Criterion;
use crate::record::Candidate;
use crate::stats::interval::Mean;
use crate::stats::median;
use serde::Serialize;

/// What several runs of one candidate gave.
#[derive(Serialize)]
pub struct Repeatability {
    pub runs: usize,
    /// In all but speed.
    pub identical: bool,
    pub figures: Vec<Spread>,
}

/// One figure over all runs.
#[derive(Serialize)]
pub struct Spread {
    id: &'static str,
    pub figure: &'static str,
    pub min: f64,
    pub median: f64,
    pub max: f64,
    pub standard_deviation: f64,
    values: Vec<f64>,
}

impl Repeatability {
    pub fn of(runs: &[Candidate]) -> Self {
        let mut identical = true;
        let mut figures = Vec::new();
        for criterion in Criterion::headline() {
            if let Some(spread) = Spread::of(criterion, runs) {
                identical &= criterion.is_speed() || spread.min == spread.max;
                figures.push(spread);
            }
        }
        Self {
            runs: runs.len(),
            identical,
            figures,
        }
    }
}

impl Spread {
    /// `None` unless every run has the figure.
    fn of(criterion: Criterion, runs: &[Candidate]) -> Option<Self> {
        let mut values = Vec::new();
        for run in runs {
            values.push(criterion.sampled_value(run)?);
        }
        // Around the first value, so that identical runs give exactly 0.
        let offsets = Mean::of(values.iter().map(|value| value - values[0]));
        Some(Self {
            id: criterion.terms.id,
            figure: criterion.terms.name,
            min: values.iter().copied().reduce(f64::min)?,
            median: median(values.clone()),
            max: values.iter().copied().reduce(f64::max)?,
            standard_deviation: offsets.standard_error? * (values.len() as f64).sqrt(),
            values,
        })
    }
}
