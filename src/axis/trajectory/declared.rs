//! The axis's figures, and where each appears.

use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, LimitKind, Limitable, Results, Row, Terms,
};
use crate::document::{ONE_DECIMAL, THREE_DIGITS};
use crate::stats::sequential::Scale;

pub static DECLARED: Declared = Declared {
    subject: "drift in generated text",
    figures: &[DECODE_KLD, FULL_MATCH],
    rows: &[
        Row::new("Trajectory score", SCORE, ONE_DECIMAL),
        Row::new("  answers that match in full (%)", FULL_MATCH, ONE_DECIMAL),
        Row::new("  decode-path KLD (nats)", DECODE_KLD, THREE_DIGITS),
    ],
    columns: &[Column::new("Trajectory\nscore", SCORE, ONE_DECIMAL)],
    limitable: &[DECODE_KLD_LIMIT],
    score: Some(SCORE_LIMIT),
    has_widened_score: true,
    symptom: "The trajectory axis suffers most: greedy answers leave the reference's early, though \
              they need not be worse.",
};

const SCORE: Figure = Figure::estimate("trajectory_score", |results| {
    Some(results.trajectory.ok()?.score)
});
const DECODE_KLD: Figure =
    Figure::estimate("decode_kld", |results| results.trajectory.ok()?.mean_kld);
const FULL_MATCH: Figure = Figure::estimate("full_match_pct", |results| {
    Some(results.trajectory.ok()?.full_match_pct)
});

const DECODE_KLD_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "decode_kld",
        flag: "max-decode-kld",
        help: "Mean KLD along the reference's answers",
        name: "decode-path KLD",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_prompts(results, DECODE_KLD, Scale::Logarithmic)),
};

const SCORE_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: SCORE.name,
        flag: "min-trajectory-score",
        help: "The trajectory axis's score",
        name: "trajectory score",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_prompts(results, SCORE, Scale::Linear)),
};

fn on_prompts(results: &Results, figure: Figure, scale: Scale) -> Option<Evidence> {
    let prompts = results.trajectory.ok()?.per_prompt.len();
    let estimate = (figure.read)(results)?;
    Some(Evidence::of_all(estimate, prompts, "prompts", scale))
}
