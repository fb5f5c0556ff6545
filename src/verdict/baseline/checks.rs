//! Regression against a baseline, by paired differences.

use super::Baseline;
use crate::axis::kld::Kld;
use crate::axis::kld::pairing::{Pair, difference, pairs};
use crate::axis::task::pairing::regressions;
use crate::axis::{AxisName, Evidence, Findings, sampled};
use crate::backend::ChunkSummary;
use crate::record::{Candidate, Change, Check, Outcome, Record};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sequential::Scale;
use crate::wording::significant;

// The ids of a baseline's checks. Records store them.
const REGRESSION: &str = "regression";
pub const REFERENCE_DRIFT: &str = "reference_drift";
const SAME_MODEL: &str = "same_model";
const REVERSE_REGRESSION: &str = "reverse_regression";
pub const TASK_REGRESSION: &str = "accuracy_regression";

/// Those of the checks that are paired chunk by chunk.
pub const CHUNK_CHECK_IDS: [&str; 3] = [REGRESSION, REFERENCE_DRIFT, SAME_MODEL];

impl Baseline {
    /// Two single candidates are compared whatever their specs; otherwise a label or a name must
    /// match.
    fn counterpart(&self, candidate: &Candidate, record: &Record) -> Option<&Candidate> {
        let olds = &self.record.candidates;
        if olds.len() == 1 && record.candidates.len() == 1 {
            return olds.first();
        }
        let with_same_label = olds.iter().find(|old| old.label == candidate.label);
        with_same_label.or(olds.iter().find(|old| old.name == candidate.name))
    }

    /// What rounding alone may add: the higher of the two runs' floors. A floor that is far above
    /// rounding would excuse a real regression.
    fn allowance(&self, record: &Record) -> f64 {
        self.floors(record)
            .filter(|floor| !floor.is_doubtful_kld_floor())
            .filter_map(Candidate::mean_kld)
            .map(|floor| floor.value)
            .fold(0.0, f64::max)
    }

    pub(in crate::verdict) fn checks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let mut checks = Vec::new();
        if self.pairs_on(AxisName::Kld, record) {
            checks.extend(self.checks_of_kld(candidate, record));
        }
        if self.pairs_on(AxisName::Task, record) {
            checks.extend(self.checks_of_tasks(candidate, record));
        }
        if self.pairs_on(AxisName::Sampled, record) {
            checks.push(self.check_of_samples(candidate, record));
        }
        checks
    }

    fn factor(&self) -> f64 {
        1.0 + self.max_regression_pct / 100.0
    }

    fn change(&self, figure: &str, before: Mean, after: Mean) -> Change {
        Change {
            figure: figure.into(),
            before: before.value,
            after: after.value,
            allowed_pct: self.max_regression_pct,
        }
    }

    fn check_of_samples(&self, candidate: &Candidate, record: &Record) -> Check {
        let figure = format!(
            "reverse KLD - {} x baseline - floor",
            significant(self.factor(), 3)
        );
        let mut check = Check::open(candidate, REVERSE_REGRESSION, &figure, 0.0);
        if let Some(new) = candidate.sampled().filter(|new| new.reverse_kld.is_some()) {
            let old = self
                .counterpart(candidate, record)
                .and_then(Candidate::sampled);
            match old.and_then(|old| new.difference(old, self.factor())) {
                Some(excess) => {
                    let allowance = self.allowance_for_samples(record);
                    let beyond_floor = excess.symmetric().map(|value| value - allowance);
                    let evidence = Evidence {
                        withheld: sampled::withheld(new),
                        ..Evidence::of_all(beyond_floor, excess.units, "prompts", Scale::Linear)
                    };
                    check.decide(&evidence, f64::MIN..=f64::MAX);
                    let means =
                        old.and_then(|old| old.difference(new, 0.0).zip(new.difference(old, 0.0)));
                    check.change =
                        means.map(|(before, after)| self.change("reverse KLD", before, after));
                }
                None => check.overrule(
                    Outcome::Fail,
                    "the baseline has no result for this candidate on these prompts",
                ),
            }
        }
        check.add_caveat(candidate, AxisName::Sampled);
        check
    }

    /// As [`Self::allowance`].
    fn allowance_for_samples(&self, record: &Record) -> f64 {
        let floors = self.floors(record).filter_map(Candidate::sampled);
        let sound = floors.filter(|floor| floor.doubt_as_floor().is_none());
        sound
            .filter_map(|floor| Some(floor.reverse_kld?.value))
            .fold(0.0, f64::max)
    }

    fn checks_of_tasks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let figure = "accuracy lost since the baseline (points)";
        let mut open = Check::open(
            candidate,
            TASK_REGRESSION,
            figure,
            self.max_accuracy_regression,
        );
        let Some(new) = candidate.tasks() else {
            return vec![open];
        };

        let counterpart = self.counterpart(candidate, record);
        let is_rerun =
            counterpart.is_some_and(|old| match (&candidate.effective, &old.effective) {
                (Some(ours), Some(theirs)) => ours.runs_like(theirs),
                _ => false,
            });
        let old = counterpart.and_then(Candidate::tasks);
        let mut checks = Vec::new();
        for evidence in old.iter().flat_map(|old| regressions(new, old, is_rerun)) {
            let mut check = open.clone();
            check.decide(&evidence, -100.0..=100.0);
            checks.push(check);
        }
        if checks.is_empty() {
            open.overrule(
                Outcome::Fail,
                "the baseline has no result for this candidate on these items",
            );
            checks.push(open);
        }
        checks
    }

    fn checks_of_kld(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let factor = self.factor();
        let excess = format!("KLD - {} x baseline - floor", significant(factor, 3));
        let mut regression = Check::open(candidate, REGRESSION, &excess, 0.0);
        let mut drift = self.open_drift_check(
            candidate,
            REFERENCE_DRIFT,
            "change in the reference's PPL (%)",
        );
        let Some(new) = candidate.kld() else {
            return vec![regression, drift];
        };
        let old = self.counterpart(candidate, record).and_then(Candidate::kld);
        let (Some(old), Some(excess)) = (old, old.and_then(|old| difference(new, old, factor)))
        else {
            // The chunks that the baseline has may be still to come.
            let outcome = if old.is_some() && new.stopped_early {
                Outcome::Inconclusive
            } else {
                Outcome::Fail
            };
            let why = "the baseline has no result for this candidate on these chunks";
            regression.overrule(outcome, why);
            drift.overrule(outcome, why);
            return vec![regression, drift];
        };
        let evidence = |estimate| on_paired_chunks(estimate, excess.units, new);
        let allowance = self.allowance(record);
        let beyond_floor = excess.symmetric().map(|value| value - allowance);
        regression.decide(&evidence(beyond_floor), f64::MIN..=f64::MAX);
        regression.change = Option::zip(difference(old, new, 0.0), difference(new, old, 0.0))
            .map(|(before, after)| self.change("KLD", before, after));
        drift.decide(
            &evidence(reference_change_pct(new, old, |change| change)),
            0.0..=f64::MAX,
        );
        let mut checks = vec![regression, drift];
        // Two models can have the same perplexity on the whole, but not chunk by chunk.
        if let Some(mismatch) = self.other_model_file(record) {
            let mut same_model = self.open_drift_check(
                candidate,
                SAME_MODEL,
                "the reference's change in a chunk's PPL (%)",
            );
            same_model.decide(
                &evidence(reference_change_pct(new, old, f64::abs)),
                0.0..=f64::MAX,
            );
            if same_model.outcome == Outcome::Fail {
                same_model.note = Some(mismatch);
            }
            checks.push(same_model);
        }
        checks
    }

    fn open_drift_check(&self, candidate: &Candidate, id: &str, figure: &str) -> Check {
        Check::open(candidate, id, figure, self.max_reference_drift_pct)
    }
}

fn on_paired_chunks(estimate: Estimate, pairs: usize, new: &Kld) -> Evidence {
    Evidence::of_all(estimate, pairs, "chunks", Scale::Linear)
        .after_chunks(new.chunks, new.chunks_planned)
}

/// How far the reference's perplexity moved, with each chunk's change in loss put through `each`.
fn reference_change_pct(new: &Kld, old: &Kld, each: fn(f64) -> f64) -> Estimate {
    let pairs = pairs(new, old);
    let changes = pairs
        .iter()
        .map(|pair| (each(loss_change(pair)), pair.tokens()));
    let change = Mean::weighted(changes).widened(new.resolution.unwrap_or(0.0));
    // The tolerance holds both ways, so the change is taken in the direction in which it lies.
    let direction = change.value.signum();
    change
        .symmetric()
        .map(|loss| 100.0 * (loss * direction).exp_m1())
}

/// Under protocol 1, llama-perplexity gave only the clipped loss, which is then taken on both
/// sides.
fn loss_change(&Pair { ours, theirs }: &Pair) -> f64 {
    if ours.nll_reference_clipped.is_some() == theirs.nll_reference_clipped.is_some() {
        return ours.nll_reference - theirs.nll_reference;
    }
    let clipped = |chunk: &ChunkSummary| chunk.nll_reference_clipped.unwrap_or(chunk.nll_reference);
    clipped(ours) - clipped(theirs)
}
