//! The axis's figures, and where each appears.

use super::summary::by_prompt;
use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, LimitKind, Limitable, Results, Row, Terms,
};
use crate::document::{ONE_DECIMAL, WHOLE};
use crate::stats::sequential::Scale;

pub static DECLARED: Declared = Declared {
    subject: "robustness to typos",
    figures: &[],
    rows: &[Row::new("Perturbation score", SCORE, ONE_DECIMAL)],
    columns: &[Column::new("Perturbation\nscore", SCORE, WHOLE)],
    limitable: &[],
    score: Some(SCORE_LIMIT),
    has_widened_score: true,
    symptom: "The perturbation axis suffers most: small changes to a prompt move the answers more \
              than they should.",
};

const SCORE: Figure = Figure::estimate("perturbation_score", |results| {
    results.perturbation.ok()?.score
});

const SCORE_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: SCORE.name,
        flag: "min-perturbation-score",
        help: "The perturbation axis's score",
        name: "perturbation score",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_prompts(results)),
};

fn on_prompts(results: &Results) -> Option<Evidence> {
    let perturbation = results.perturbation.ok()?;
    let prompts = by_prompt(&perturbation.pairs).count();
    Some(Evidence::of_all(
        perturbation.score?,
        prompts,
        "prompts",
        Scale::Linear,
    ))
}
