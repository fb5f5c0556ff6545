//! The axis's plot.

use super::{Change, Perturbation};
use crate::axis::Lineup;
use crate::axis::sections::{Curve, CurvePlot};
use crate::document::plot::{Lines, Plot, Tick};
use crate::stats::interval::Mean;

pub fn added_drift(lineup: &Lineup) -> Option<Plot> {
    let tick = |change: Change| Tick {
        value: place_of(change),
        label: change.name().into(),
    };
    let plot = CurvePlot {
        name: "perturbation",
        title: "Added drift under small changes to the prompt",
        x_label: "kind of change",
        y_label: "drift beyond the reference's (share of tokens)",
        how_to_read: "Above 0, a changed prompt moves this variant's answers \
            more than the reference's.",
        axes: Lines {
            x_ticks: Change::ALL.map(tick).into(),
            ..Lines::default()
        },
    };
    lineup.curves(plot, |results| results.perturbation.ok().map(curve))
}

fn place_of(change: Change) -> f64 {
    f64::from(change as u8)
}

fn curve(perturbation: &Perturbation) -> Curve {
    let mut curve = Vec::new();
    for change in Change::ALL {
        let pairs = perturbation.pairs_with(change);
        let added: Vec<f64> = pairs
            .map(|pair| pair.drift - pair.reference_drift)
            .collect();
        if !added.is_empty() {
            curve.push((place_of(change), Mean::of(added).symmetric()));
        }
    }
    curve
}
