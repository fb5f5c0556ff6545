//! From both sides' answers to the axis's figures.

use super::{Change, Perturbation, PerturbedPair};
use crate::axis::{AxisResult, Experiment, Protocol};
use crate::backend::Answer;
use crate::input::distinct;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;

/// Below this drift between the answers to different prompts, a model says the same to everything.
const COLLAPSED_DRIFT: f64 = 0.1;

/// One side's own answers.
pub struct Answers {
    pub to_questions: Vec<Answer>,
    pub to_twins: Vec<Answer>,
}

pub fn summarise(
    reference: &Answers,
    candidate: &Answers,
    experiment: &Experiment,
) -> AxisResult<Perturbation> {
    let distinct = distinct::places_of_firsts(&experiment.material.prompts.questions);
    let mut pairs = Vec::new();
    for (index, twin) in experiment.material.twins.iter().enumerate() {
        if distinct.binary_search(&twin.of).is_err() {
            continue;
        }
        let drift_of = |side: &Answers| drift(&side.to_questions[twin.of], &side.to_twins[index]);
        pairs.push(PerturbedPair {
            prompt: twin.question.place.unwrap_or(twin.of),
            id: twin.question.prompt.id.clone(),
            change: twin.change,
            perturbed: twin.question.prompt.text.clone(),
            reference_drift: drift_of(reference),
            drift: drift_of(candidate),
        });
    }
    let skipped = distinct.len() * Change::ALL.len() - pairs.len();
    match why_uninformative(&pairs, &distinct, reference, candidate) {
        Some(reason) => AxisResult::Uninformative(Perturbation {
            score: None,
            reason: Some(reason.into()),
            skipped,
            pairs,
        }),
        None => AxisResult::Ok(Perturbation {
            score: Some(score(&pairs, experiment.protocol())),
            reason: None,
            skipped,
            pairs,
        }),
    }
}

/// The token edit distance over the first answer's length, capped at 1.
fn drift(first: &Answer, second: &Answer) -> f64 {
    let edits = strsim::generic_levenshtein(&first.tokens, &second.tokens);
    (edits as f64 / first.tokens.len().max(1) as f64).min(1.0)
}

fn why_uninformative(
    pairs: &[PerturbedPair],
    questions: &[usize],
    reference: &Answers,
    candidate: &Answers,
) -> Option<&'static str> {
    if pairs.is_empty() {
        return Some("none of the changes applies to these prompts");
    }
    if questions.len() < 2 {
        return Some(
            "one prompt cannot show whether the candidate gives one answer to everything; \
             give more prompts",
        );
    }
    let least_variety = COLLAPSED_DRIFT.max(variety(reference, questions) / 2.0);
    if variety(candidate, questions) < least_variety {
        return Some(
            "the candidate gives much the same answer to every prompt, \
             which would score as perfectly steady",
        );
    }
    None
}

/// The mean drift from the answer to one of these questions to that to the next.
fn variety(side: &Answers, questions: &[usize]) -> f64 {
    let answers = &side.to_questions;
    let drifts = questions
        .windows(2)
        .map(|pair| drift(&answers[pair[0]], &answers[pair[1]]));
    drifts.sum::<f64>() / (questions.len() - 1) as f64
}

/// The pairs of each prompt, since the prompts are the units.
pub fn by_prompt(pairs: &[PerturbedPair]) -> impl Iterator<Item = &[PerturbedPair]> {
    pairs.chunk_by(|a, b| a.prompt == b.prompt)
}

pub fn score(pairs: &[PerturbedPair], protocol: Protocol) -> Estimate {
    let score = resampled_score(pairs, protocol).out_of_100();
    protocol.never_certain(score, by_prompt(pairs).count())
}

pub fn resampled_score(pairs: &[PerturbedPair], protocol: Protocol) -> Replicated {
    let mut units = Vec::new();
    for pairs in by_prompt(pairs) {
        let total_score = pairs.iter().map(PerturbedPair::score).sum();
        units.push((total_score, pairs.len() as f64));
    }
    protocol.resamples(units.len(), "prompts").ratio(&units)
}
