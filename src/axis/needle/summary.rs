//! From both sides' answers to the axis's figures.

use super::record::{Needle, NeedleCell, NeedleTrial, Retrieval, Tally};
use super::{ANSWERED, Trial};
use crate::axis::protocol::wilson_pct;
use crate::axis::{AxisResult, Experiment, Protocol};
use crate::backend::Continued;
use crate::input::distinct;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use crate::stats::interval::Mean;
use anyhow::{Context, Result, ensure};

/// A reference that finds fewer leaves a candidate nothing to lose.
const LEAST_REFERENCE_ACCURACY_PCT: f64 = 20.0;

/// Each side has one answer for each of the material's trials.
pub fn summarise(
    reference: &[Continued],
    candidate: &[Continued],
    experiment: &Experiment,
) -> Result<AxisResult<Needle>> {
    let cells = cells(reference, candidate, experiment)?;
    let Tally {
        hits,
        reference_hits,
        trials,
    } = Tally::of(cells.iter().flat_map(|cell| &cell.trials));
    ensure!(trials > 0, "every needle trial ended in an error");
    let accuracy = |hits: usize| wilson_pct(hits as f64 / trials as f64, trials);
    let at_most_zero = |estimate: Estimate| estimate.map(|value| value.min(0.0));
    let mut needle = Needle {
        score: None,
        reason: None,
        accuracy_pct: accuracy(hits),
        reference_accuracy_pct: accuracy(reference_hits),
        log_prob: mean_of_all(&cells, |trial| trial.log_prob).map(at_most_zero),
        reference_log_prob: mean_of_all(&cells, |trial| trial.reference_log_prob).map(at_most_zero),
        log_prob_change: mean_of_all(&cells, |trial| {
            Some(trial.log_prob? - trial.reference_log_prob?)
        }),
        cells,
    };
    if needle.reference_accuracy_pct.value < LEAST_REFERENCE_ACCURACY_PCT {
        needle.reason = Some(format!(
            "the reference itself found only {reference_hits} of {trials} needles; \
             try shorter --needle-lengths"
        ));
        return Ok(AxisResult::Uninformative(needle));
    }
    needle.score = Some(score(&needle.cells, experiment.protocol()));
    Ok(AxisResult::Ok(needle))
}

/// The distinct trials, by length and depth.
fn cells(
    reference: &[Continued],
    candidate: &[Continued],
    experiment: &Experiment,
) -> Result<Vec<NeedleCell>> {
    let trials: Vec<&Trial> = experiment.material.needles.iter().flatten().collect();
    let mut cells: Vec<NeedleCell> = Vec::new();
    for index in distinct::places_of_firsts(trials.iter().copied()) {
        let trial = trials[index];
        let theirs = reference
            .get(index)
            .context("the reference lacks a needle trial")?;
        let judged = judge_both(trial, theirs, &candidate[index]);
        let length = trial.tokens.len();
        match cells.last_mut() {
            Some(cell) if cell.length == length && cell.depth_pct == trial.depth_pct => {
                cell.trials.push(judged)
            }
            _ => cells.push(NeedleCell {
                length,
                depth_pct: trial.depth_pct,
                trials: vec![judged],
            }),
        }
    }
    cells.sort_by(|a, b| {
        a.length
            .cmp(&b.length)
            .then(a.depth_pct.total_cmp(&b.depth_pct))
    });
    Ok(cells)
}

fn judge_both(trial: &Trial, reference: &Continued, candidate: &Continued) -> NeedleTrial {
    let is_missed = |outcome| matches!(outcome, Retrieval::Miss | Retrieval::CutOff);
    let reference_outcome = judge(reference, &trial.code);
    let mut outcome = judge(candidate, &trial.code);
    if is_missed(outcome) && is_missed(reference_outcome) {
        outcome = Retrieval::ReferenceAlsoMissed;
    }
    let (Continued::Written { text, .. } | Continued::Failed(text)) = candidate;
    NeedleTrial {
        code: trial.code.clone(),
        answer: text.clone(),
        outcome,
        reference_outcome,
        log_prob: log_prob_of_code(candidate),
        reference_log_prob: log_prob_of_code(reference),
    }
}

fn log_prob_of_code(answer: &Continued) -> Option<f64> {
    match answer {
        Continued::Written { log_probs, .. } => log_probs.first().copied(),
        Continued::Failed(_) => None,
    }
}

/// The first number in the answer decides.
fn judge(answer: &Continued, code: &str) -> Retrieval {
    let Continued::Written { text, ended, .. } = answer else {
        return Retrieval::Error;
    };
    let first_number = crate::pattern!(r"[0-9]+(,[0-9]+)*").find(text);
    let digits = first_number
        .map(|number| number.as_str().replace(',', ""))
        .unwrap_or_default();
    let is_finished = *ended || crate::pattern!(ANSWERED).is_match(text);
    if digits == code {
        Retrieval::Hit
    } else if !is_finished && code.starts_with(&digits) {
        Retrieval::CutOff
    } else {
        Retrieval::Miss
    }
}

/// `None` unless every trial has the value.
fn mean_of_all(cells: &[NeedleCell], value: fn(&NeedleTrial) -> Option<f64>) -> Option<Estimate> {
    let trials = cells.iter().flat_map(|cell| &cell.trials);
    let values: Vec<f64> = trials.map(value).collect::<Option<_>>()?;
    Some(Mean::of(values).symmetric())
}

/// With Wilson's interval: a bootstrap would call a few trials without a loss a certain 100.
pub fn score(cells: &[NeedleCell], protocol: Protocol) -> Estimate {
    let score = resampled_score(cells, protocol).estimate().value;
    wilson_pct((score / 100.0).max(0.0), sound_trials(cells))
}

/// The trials that neither side ended in an error.
pub fn sound_trials(cells: &[NeedleCell]) -> usize {
    cells.iter().map(|cell| cell.tally().trials).sum()
}

/// 100 less the percentage of trials that are lost against the reference, with the cells as units.
pub fn resampled_score(cells: &[NeedleCell], protocol: Protocol) -> Replicated {
    let tallies = cells
        .iter()
        .map(NeedleCell::tally)
        .filter(|tally| tally.trials > 0);
    let units: Vec<_> = tallies.map(|tally| (tally.lost_share(), 1.0)).collect();
    let lost = protocol
        .resamples(units.len(), "needle cells")
        .ratio(&units);
    lost.map(|lost| 100.0 * (1.0 - lost))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_are_kept_apart() {
        let cases = [
            (" 123456.", false, Retrieval::Hit),
            (" **123,456**", true, Retrieval::Hit),
            (" 1234567.", false, Retrieval::Miss),
            (" 99 or 123456", false, Retrieval::Miss),
            (" unknown", true, Retrieval::Miss),
            (" well, it is 123", false, Retrieval::CutOff),
            (" well, let me", false, Retrieval::CutOff),
        ];
        for (text, ended, outcome) in cases {
            let answer = Continued::Written {
                text: text.into(),
                ended,
                log_probs: Vec::new(),
            };
            assert_eq!(judge(&answer, "123456"), outcome, "{text}");
        }
        let crash = Continued::Failed("crash".into());
        assert_eq!(judge(&crash, "123456"), Retrieval::Error);
    }
}
