//! One limit on one candidate: pass, fail or inconclusive, by the interval.
//!
//! What was not measured never passes.

use super::Limit;
use crate::axis::{AxisName, Bound, Evidence, Findings};
use crate::record::{Candidate, Check, Outcome};
use std::ops::RangeInclusive;

impl Check {
    /// A maximum, which fails until something is known.
    pub(super) fn open(candidate: &Candidate, id: &str, figure: &str, limit: f64) -> Self {
        let note = match &candidate.reason {
            Some(reason) if !candidate.is_ok() => {
                format!("the cell is {}: {reason}", candidate.status.name())
            }
            _ => "it was not measured".into(),
        };
        Self {
            candidate: candidate.name.clone(),
            label: candidate.label.to_string(),
            id: id.into(),
            figure: figure.into(),
            at_most: true,
            limit,
            value: None,
            interval: None,
            margin: None,
            outcome: Outcome::Fail,
            note: Some(note),
            chunks_to_decide: None,
            task: None,
            items_to_decide: None,
            change: None,
            is_premature: false,
        }
    }

    /// The outcome that may stop a run.
    pub(super) fn outcome_so_far(&self) -> Outcome {
        if self.is_premature {
            Outcome::Inconclusive
        } else {
            self.outcome
        }
    }

    /// Sets an outcome that the interval did not give.
    pub(super) fn overrule(&mut self, outcome: Outcome, why: impl Into<String>) {
        self.outcome = outcome;
        self.note = Some(why.into());
    }

    fn decide_on_interval(&mut self, value: f64, [low, high]: [f64; 2]) {
        let worst_margin = if self.at_most {
            self.limit - high
        } else {
            low - self.limit
        };
        let best_margin = if self.at_most {
            self.limit - low
        } else {
            high - self.limit
        };
        if ![value, worst_margin, best_margin]
            .into_iter()
            .all(f64::is_finite)
        {
            self.note = Some("its value is not finite".into());
            return;
        }
        self.value = Some(value);
        self.interval = Some([low, high]);
        self.margin = Some(worst_margin);
        self.note = None;
        self.outcome = if worst_margin >= 0.0 {
            Outcome::Pass
        } else if best_margin < 0.0 {
            Outcome::Fail
        } else {
            Outcome::Inconclusive
        };
    }

    fn decide_on_value(&mut self, value: f64) {
        self.decide_on_interval(value, [value; 2]);
        self.interval = None;
    }

    /// `possible` is the figure's own range.
    pub(super) fn decide(&mut self, evidence: &Evidence, possible: RangeInclusive<f64>) {
        if let Some(task) = &evidence.task {
            self.figure += &format!(" on {task}");
            self.task = Some(task.clone());
        }
        if evidence.is_lower_bound {
            self.figure = format!("a lower bound on {}", self.figure);
        }
        self.is_premature = evidence.is_premature_for(self.limit);
        self.decide_by_evidence(evidence, possible);
        if let Some(why) = &evidence.withheld
            && self.outcome != Outcome::Fail
        {
            let reasons = Vec::from_iter([why.clone()].into_iter().chain(self.note.take()));
            self.overrule(Outcome::Inconclusive, reasons.join("; "));
        }
    }

    /// Unless it passes, adds what the candidate's figures on that axis must be read with.
    pub(super) fn add_caveat(&mut self, candidate: &Candidate, axis: AxisName) {
        let findings = candidate.results.findings_of(axis);
        if let Some(caveat) = findings.and_then(Findings::caveat)
            && self.outcome != Outcome::Pass
        {
            let notes = Vec::from_iter(self.note.take().into_iter().chain([caveat]));
            self.note = Some(notes.join("; "));
        }
    }

    fn decide_by_evidence(&mut self, evidence: &Evidence, possible: RangeInclusive<f64>) {
        let estimate = evidence.estimate;
        let Some(interval) = evidence.deciding_interval() else {
            // A bare value can fail, but never pass.
            self.decide_on_value(estimate.value);
            let why = format!(
                "it has no interval, which takes two distinct {} and, for a percentile, \
                 a record that is not from llama-perplexity's summary",
                evidence.unit
            );
            return self.overrule(self.outcome.max(Outcome::Inconclusive), why);
        };
        let interval = interval.map(|end| end.clamp(*possible.start(), *possible.end()));
        self.decide_on_interval(estimate.value, interval);
        if self.outcome == Outcome::Inconclusive {
            self.say_what_would_decide(evidence);
        }
        if let Some(chunks) = evidence.chunks_for_tail {
            self.wait_for_tail(chunks);
        }
    }

    fn say_what_would_decide(&mut self, evidence: &Evidence) {
        let unit = evidence.unit;
        let Some(units) = evidence.units_to_decide(self.limit) else {
            self.note = Some(format!(
                "it is too close to the limit for any practical number of {unit} to decide"
            ));
            return;
        };
        self.chunks_to_decide = evidence.chunks_per_unit.map(|chunks| chunks * units);
        self.items_to_decide = evidence.task.as_ref().map(|_| units);
        let count = self.chunks_to_decide.unwrap_or(units);
        self.note = Some(format!("about {count} {unit} would decide it"));
    }

    /// With too few tokens beyond it, a percentile may be far higher than its interval says.
    fn wait_for_tail(&mut self, chunks: usize) {
        let needs_more_anyway = self.chunks_to_decide.is_some_and(|needed| needed >= chunks);
        if self.outcome == Outcome::Fail || needs_more_anyway {
            return;
        }
        let why = format!("too few tokens lie beyond it; about {chunks} chunks would decide it");
        self.overrule(Outcome::Inconclusive, why);
        self.chunks_to_decide = Some(chunks);
    }
}

impl Limit {
    /// The gravest of its checks, as far as that may stop a run.
    pub fn outcome_so_far(self, candidate: &Candidate) -> Outcome {
        let outcomes = self
            .checks(candidate, None)
            .into_iter()
            .map(|check| check.outcome_so_far());
        outcomes.max().unwrap_or(Outcome::Fail)
    }

    /// One, or for a limit on tasks one for each.
    pub fn checks(self, candidate: &Candidate, floor: Option<&Candidate>) -> Vec<Check> {
        let criterion = self.criterion;
        let mut open = Check::open(
            candidate,
            criterion.terms.id,
            criterion.terms.name,
            self.value,
        );
        open.at_most = criterion.at_most();
        if !candidate.is_ok() {
            return vec![open];
        }

        let mut checks = Vec::new();
        for evidence in criterion.evidence(candidate, floor) {
            let possible = match criterion.terms.bound {
                Bound::AtLeastOutOf100 => 0.0..=100.0,
                Bound::AtMostOutOf100 => -100.0..=100.0,
                // A program's rounding can put a KLD just below 0.
                Bound::AtMost | Bound::AtLeast => evidence.estimate.low().min(0.0)..=f64::MAX,
            };
            let mut check = open.clone();
            check.decide(&evidence, possible);
            checks.push(check);
        }
        if checks.is_empty() {
            if let Some(value) = criterion.exact(candidate) {
                open.decide_on_value(value);
            }
            checks.push(open);
        }
        for check in &mut checks {
            self.overrule_if_unsound(check, candidate, floor);
            if let Some(axis) = criterion.axis() {
                check.add_caveat(candidate, axis);
            }
        }
        checks
    }

    fn overrule_if_unsound(
        self,
        check: &mut Check,
        candidate: &Candidate,
        floor: Option<&Candidate>,
    ) {
        let criterion = self.criterion;
        if check.outcome != Outcome::Fail
            && let Some(defect) = criterion.defect(candidate)
        {
            check.overrule(Outcome::Fail, defect);
        }
        if check.outcome == Outcome::Pass
            && criterion.is_over_floor()
            && floor.is_some_and(Candidate::is_doubtful_kld_floor)
        {
            let why = "the floor is far above rounding, so it is no yardstick; use --max-kld";
            check.overrule(Outcome::Inconclusive, why);
        }
    }
}
