//! The axis's figures, and where each appears.

use super::summary::sound_trials;
use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, LimitKind, Limitable, Results, Row, Terms,
};
use crate::document::{ONE_DECIMAL, WHOLE};
use crate::stats::sequential::Scale;

pub static DECLARED: Declared = Declared {
    subject: "recall in a long context",
    figures: &[],
    rows: &[Row::new("Needle score", SCORE, ONE_DECIMAL)],
    columns: &[Column::new("Needle\nscore", SCORE, WHOLE)],
    limitable: &[],
    score: Some(SCORE_LIMIT),
    has_widened_score: true,
    symptom: "The needle axis suffers most: facts deep in the context get lost.",
};

const SCORE: Figure = Figure::estimate("needle_score", |results| results.needle.ok()?.score);

const SCORE_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: SCORE.name,
        flag: "min-needle-score",
        help: "The needle axis's score",
        name: "needle score",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_trials(results)),
};

fn on_trials(results: &Results) -> Option<Evidence> {
    let needle = results.needle.ok()?;
    let trials = sound_trials(&needle.cells);
    Some(Evidence::of_all(
        needle.score?,
        trials,
        "trials",
        Scale::Linear,
    ))
}
