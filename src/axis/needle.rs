//! The needle axis: whether a fact deep in the context is still found.

use super::Basis;
use crate::axis::haystack::is_answered;
use crate::backend::Attempt;
use crate::record::{Axis, Needle, NeedleCell, NeedleTrial, Retrieval};
use crate::stats::interval::{Mean, wilson};
use anyhow::{Context, Result, ensure};

const LEAST_REFERENCE_ACCURACY_PCT: f64 = 20.0;

/// The first number in the answer decides.
fn judge(attempt: &Attempt, code: &str) -> Retrieval {
    let Attempt::Answered { text, ended, .. } = attempt else {
        return Retrieval::Error;
    };
    let number = crate::pattern!(r"[0-9]+(,[0-9]+)*")
        .find(text)
        .map(|number| number.as_str().replace(',', ""));
    match number {
        Some(number) if number == code => Retrieval::Hit,
        number
            if !ended
                && !is_answered(text)
                && number
                    .as_ref()
                    .is_none_or(|number| code.starts_with(number)) =>
        {
            Retrieval::CutOff
        }
        _ => Retrieval::Miss,
    }
}

/// Attempts come in the order of the material's trials.
pub fn summarise(
    reference: &[Attempt],
    candidate: &[Attempt],
    basis: Basis,
) -> Result<Axis<Needle>> {
    let log_prob = |attempt: &Attempt| {
        if let Attempt::Answered { log_prob, .. } = attempt {
            *log_prob
        } else {
            None
        }
    };
    let mut cells: Vec<NeedleCell> = Vec::new();
    let trials: Vec<_> = basis.material.needles.iter().flatten().collect();
    let is_first = crate::input::distinct::firsts(trials.iter().copied());
    for index in (0..trials.len()).filter(|&index| is_first[index]) {
        let trial = trials[index];
        let theirs = reference
            .get(index)
            .context("the reference lacks a needle trial")?;
        let ours = &candidate[index];
        let reference_outcome = judge(theirs, &trial.code);
        let outcome = match (judge(ours, &trial.code), reference_outcome) {
            (Retrieval::Miss | Retrieval::CutOff, Retrieval::Miss | Retrieval::CutOff) => {
                Retrieval::ReferenceAlsoMissed
            }
            (outcome, _) => outcome,
        };
        let (Attempt::Answered { text, .. } | Attempt::Failed(text)) = ours;
        let judged = NeedleTrial {
            code: trial.code.clone(),
            answer: text.clone(),
            outcome,
            reference_outcome,
            log_prob: log_prob(ours),
            reference_log_prob: log_prob(theirs),
        };
        match cells.last_mut() {
            Some(cell)
                if (cell.length, cell.depth_pct) == (trial.tokens.len(), trial.depth_pct) =>
            {
                cell.trials.push(judged)
            }
            _ => cells.push(NeedleCell {
                length: trial.tokens.len(),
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

    let (hits, reference_hits, trials) = cells
        .iter()
        .map(NeedleCell::tally)
        .fold((0, 0, 0), |sum, cell| {
            (sum.0 + cell.0, sum.1 + cell.1, sum.2 + cell.2)
        });
    ensure!(trials > 0, "every needle trial ended in an error");
    let accuracy =
        |hits: usize| wilson(hits as f64 / trials as f64, trials).map(|share| 100.0 * share);
    let mean = |value: fn(&NeedleTrial) -> Option<f64>| {
        Some(
            Mean::of(
                cells
                    .iter()
                    .flat_map(|cell| &cell.trials)
                    .map(value)
                    .collect::<Option<Vec<_>>>()?,
            )
            .symmetric(),
        )
    };
    let at_most_zero = |estimate: crate::stats::Estimate| estimate.map(|value| value.min(0.0));
    let mut needle = Needle {
        score: None,
        reason: None,
        accuracy_pct: accuracy(hits),
        reference_accuracy_pct: accuracy(reference_hits),
        log_prob: mean(|trial| trial.log_prob).map(at_most_zero),
        reference_log_prob: mean(|trial| trial.reference_log_prob).map(at_most_zero),
        log_prob_change: mean(|trial| Some(trial.log_prob? - trial.reference_log_prob?)),
        cells,
    };
    if needle.reference_accuracy_pct.value < LEAST_REFERENCE_ACCURACY_PCT {
        needle.reason = Some(format!(
            "the reference itself found only {reference_hits} of {trials} needles; try shorter --needle-lengths"
        ));
        return Ok(Axis::Uninformative(needle));
    }
    needle.score = Some(basis.scores().needle(&needle.cells));
    Ok(Axis::Ok(needle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_are_kept_apart() {
        let outcome = |text: &str, ended| {
            judge(
                &Attempt::Answered {
                    text: text.into(),
                    ended,
                    log_prob: None,
                },
                "123456",
            )
        };
        assert_eq!(
            [outcome(" 123456.", false), outcome(" **123,456**", true)],
            [Retrieval::Hit; 2]
        );
        assert_eq!(
            [
                outcome(" 1234567.", false),
                outcome(" 99 or 123456", false),
                outcome(" unknown", true)
            ],
            [Retrieval::Miss; 3]
        );
        assert_eq!(
            [
                outcome(" well, it is 123", false),
                outcome(" well, let me", false)
            ],
            [Retrieval::CutOff; 2]
        );
        assert_eq!(
            judge(&Attempt::Failed("crash".into()), "123456"),
            Retrieval::Error
        );
    }
}
