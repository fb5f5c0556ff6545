//! The perturbation axis: whether small changes to a prompt move the candidate more than the reference.

use super::Basis;
use crate::axis::perturb::Change;
use crate::backend::Answer;
use crate::input::distinct;
use crate::record::{Axis, Perturbation, PerturbedPair};

/// Below this drift between the answers to different prompts, a model says the same to everything.
const COLLAPSED_DRIFT: f64 = 0.1;

/// The token edit distance over the first answer's length, capped at 1.
fn drift(first: &Answer, second: &Answer) -> f64 {
    (strsim::generic_levenshtein(&first.tokens, &second.tokens) as f64
        / first.tokens.len().max(1) as f64)
        .min(1.0)
}

/// Each side has the answers to all questions, then to all twins.
pub fn summarise(reference: &[Answer], candidate: &[Answer], basis: Basis) -> Axis<Perturbation> {
    let questions = basis.material.questions.len();
    let is_first = distinct::firsts(&basis.material.questions);
    let distinct = Vec::from_iter((0..questions).filter(|&question| is_first[question]));
    let pairs: Vec<_> = (questions..)
        .zip(&basis.material.twins)
        .filter(|(_, twin)| is_first[twin.of])
        .map(|(index, twin)| PerturbedPair {
            prompt: twin.question.place.unwrap_or(twin.of),
            id: twin.question.prompt.id.clone(),
            change: twin.change,
            perturbed: twin.question.prompt.text.clone(),
            reference_drift: drift(&reference[twin.of], &reference[index]),
            drift: drift(&candidate[twin.of], &candidate[index]),
        })
        .collect();

    let variety = |answers: &[Answer]| {
        let drifts = distinct
            .windows(2)
            .map(|pair| drift(&answers[pair[0]], &answers[pair[1]]));
        drifts.sum::<f64>() / (distinct.len() - 1) as f64
    };
    let reason = if pairs.is_empty() {
        Some("none of the changes applies to these prompts")
    } else if distinct.len() < 2 {
        Some(
            "one prompt cannot show whether the candidate gives one answer to everything; give more prompts",
        )
    } else if variety(candidate) < COLLAPSED_DRIFT.max(variety(reference) / 2.0) {
        Some(
            "the candidate gives much the same answer to every prompt, which would score as perfectly steady",
        )
    } else {
        None
    };
    let score = reason
        .is_none()
        .then(|| basis.scores().perturbation(&pairs));
    let result = Perturbation {
        score,
        reason: reason.map(Into::into),
        skipped: distinct.len() * Change::ALL.len() - pairs.len(),
        pairs,
    };
    if score.is_some() {
        Axis::Ok(result)
    } else {
        Axis::Uninformative(result)
    }
}
