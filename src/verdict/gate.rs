//! Pass, fail or inconclusive, by the interval. What was not measured never passes.

use super::baseline::Baseline;
use super::figure::{Evidence, Figure};
use crate::record::{Candidate, Check, Gate, Outcome, Record};
use crate::stats::sequential::{deciding_interval, units_to_decide};
use crate::wording::significant;

#[derive(Default)]
pub struct Rules {
    pub limits: Vec<(Figure, f64)>,
    pub baseline: Option<Baseline>,
    pub on_inconclusive: Option<Outcome>,
}

impl Check {
    /// Failed, until something is known.
    pub(super) fn open(
        candidate: &Candidate,
        id: String,
        figure: String,
        at_most: bool,
        limit: f64,
    ) -> Self {
        let note = candidate
            .reason
            .as_ref()
            .filter(|_| !candidate.is_ok())
            .map_or("it was not measured".into(), |reason| {
                format!("the cell is {}: {reason}", candidate.status.name())
            });
        Self {
            candidate: candidate.name.clone(),
            label: candidate.label.clone(),
            id,
            figure,
            at_most,
            limit,
            value: None,
            interval: None,
            margin: None,
            outcome: Outcome::Fail,
            note: Some(note),
            chunks_to_decide: None,
        }
    }

    fn decided(self, value: f64, [low, high]: [f64; 2]) -> Self {
        let (margin, room) = if self.at_most {
            (self.limit - high, self.limit - low)
        } else {
            (low - self.limit, high - self.limit)
        };
        if ![value, margin, room]
            .iter()
            .all(|number| number.is_finite())
        {
            return Self {
                note: Some("its value is not finite".into()),
                ..self
            };
        }
        let outcome = if margin >= 0.0 {
            Outcome::Pass
        } else if room < 0.0 {
            Outcome::Fail
        } else {
            Outcome::Inconclusive
        };
        Self {
            value: Some(value),
            interval: Some([low, high]),
            margin: Some(margin),
            outcome,
            note: None,
            ..self
        }
    }

    /// `bounds` are the ends of the figure's own range.
    pub(super) fn on(self, evidence: &Evidence, bounds: [f64; 2]) -> Self {
        let value = evidence.estimate.value;
        let Some(interval) = deciding_interval(
            &evidence.estimate,
            evidence.units,
            evidence.error_rate,
            evidence.scale,
        ) else {
            let bare = self.decided(value, [value; 2]);
            let note = format!(
                "it has no interval, which takes two distinct {} and, for a percentile, the native backend",
                evidence.unit
            );
            return Self {
                outcome: bare.outcome.max(Outcome::Inconclusive),
                interval: None,
                note: Some(note),
                ..bare
            };
        };
        let check = self.decided(value, interval.map(|end| end.clamp(bounds[0], bounds[1])));
        if check.outcome != Outcome::Inconclusive {
            return check;
        }
        let unit = evidence.unit;
        let Some(units) = units_to_decide(
            &evidence.estimate,
            evidence.units,
            check.limit,
            evidence.scale,
        ) else {
            let note = format!(
                "it is too close to the limit for any practical number of {unit} to decide"
            );
            return Self {
                note: Some(note),
                ..check
            };
        };
        let chunks_to_decide = evidence.chunks_per_unit.map(|chunks| chunks * units);
        let note = format!(
            "about {} {unit} would decide it",
            chunks_to_decide.unwrap_or(units)
        );
        Self {
            note: Some(note),
            chunks_to_decide,
            ..check
        }
    }
}

pub fn check(
    figure: Figure,
    limit: f64,
    candidate: &Candidate,
    floor: Option<&Candidate>,
) -> Check {
    let check = Check::open(
        candidate,
        figure.id(),
        figure.name(),
        figure.at_most(),
        limit,
    );
    let is_score = matches!(
        figure,
        Figure::SameTop | Figure::Score(_) | Figure::Composite
    );
    let check = match (figure.exact(candidate), figure.evidence(candidate, floor)) {
        _ if !candidate.is_ok() => check,
        (Some(value), _) => Check {
            interval: None,
            ..check.decided(value, [value; 2])
        },
        (_, Some(evidence)) => check.on(
            &evidence,
            if is_score {
                [0.0, 100.0]
            } else {
                [evidence.estimate.low().min(0.0), f64::MAX]
            },
        ),
        _ => check,
    };
    if let Some(note) = figure
        .breakdown(candidate)
        .filter(|_| check.outcome != Outcome::Fail)
    {
        return Check {
            outcome: Outcome::Fail,
            note: Some(note),
            ..check
        };
    }
    match figure.chunks_for_tail(candidate) {
        Some(chunks)
            if check.outcome != Outcome::Fail
                && check.chunks_to_decide < Some(chunks)
                && check.interval.is_some() =>
        {
            Check {
                outcome: Outcome::Inconclusive,
                note: Some(format!(
                    "too few tokens lie beyond it; about {chunks} chunks would decide it"
                )),
                chunks_to_decide: Some(chunks),
                ..check
            }
        }
        _ => check,
    }
}

/// With no check at all, nothing has been shown.
fn worst(checks: &[Check]) -> Outcome {
    checks
        .iter()
        .map(|check| check.outcome)
        .max()
        .unwrap_or(Outcome::Fail)
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.baseline.is_none()
    }

    /// Whether more chunks could still change the verdict on this run.
    pub fn is_undecided(&self, record: &Record) -> bool {
        let checks: Vec<Check> = record
            .candidates
            .iter()
            .flat_map(|candidate| self.checks(candidate, record))
            .collect();
        worst(&checks) == Outcome::Inconclusive
    }

    /// Each limit on one of a run's candidates, and then the baseline's checks.
    pub(super) fn checks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let mut checks = self.limit_checks(candidate, record.floor.as_ref());
        if let Some(baseline) = &self.baseline {
            checks.extend(baseline.checks(candidate, record));
        }
        checks
    }

    pub fn limit_checks(&self, candidate: &Candidate, floor: Option<&Candidate>) -> Vec<Check> {
        self.limits
            .iter()
            .map(|&(figure, limit)| check(figure, limit, candidate, floor))
            .collect()
    }

    pub fn conclude(&self, mut checks: Vec<Check>) -> Gate {
        let outcome = worst(&checks);
        let judges_output =
            self.baseline.is_some() || self.limits.iter().any(|(figure, _)| figure.is_distance());
        if outcome != Outcome::Fail
            && !judges_output
            && self.limits.iter().any(|(figure, _)| figure.is_proxy())
        {
            let note = Some("cosine and relative error can look perfect in a destroyed model; add a limit such as --max-kld".to_string());
            checks.iter_mut().for_each(|check| {
                (check.outcome, check.note) = (Outcome::Inconclusive, note.clone())
            });
            return Gate {
                outcome: Outcome::Inconclusive,
                settled: false,
                checks,
                not_judged: Vec::new(),
            };
        }
        let settlement = self
            .on_inconclusive
            .filter(|_| outcome == Outcome::Inconclusive);
        Gate {
            outcome: settlement.unwrap_or(outcome),
            settled: settlement.is_some(),
            checks,
            not_judged: Vec::new(),
        }
    }

    /// Limits that the reference itself would miss, in another batch shape.
    pub fn warnings(&self, floor: Option<&Candidate>) -> Vec<String> {
        let beyond = |&(figure, limit): &(Figure, f64)| {
            let own = if figure == Figure::FloorMultiple {
                1.0
            } else {
                figure.evidence(floor?, None)?.estimate.value
            };
            (if figure.at_most() { limit < own } else { limit > own }).then(|| {
                format!("the limit of {limit} on {} is below the floor: rounding alone gives {}, so a harmless change can fail it", figure.name(), significant(own, 3))
            })
        };
        self.limits.iter().filter_map(beyond).collect()
    }
}
