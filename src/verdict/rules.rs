//! A gate's rules: what they need of a run, and what they make of its checks.

use super::{Baseline, Criterion};
use crate::axis::AxisName;
use crate::record::{Candidate, Check, GateVerdict, Outcome, Record};
use crate::run::Wanted;
use crate::spec::Variant;
use crate::wording::significant;
use anyhow::{Result, ensure};

/// The most or the least that a figure may be.
#[derive(Clone, Copy)]
pub struct Limit {
    pub criterion: Criterion,
    pub value: f64,
}

impl Limit {
    /// If the reference itself would miss it, in another batch shape.
    pub fn warning_if_below_floor(self, floor: Option<&Candidate>) -> Option<String> {
        let Self {
            criterion,
            value: limit,
        } = self;
        let of_floor = if criterion.is_over_floor() {
            1.0
        } else {
            criterion.sampled_value(floor?)?
        };
        let is_missed = if criterion.at_most() {
            limit < of_floor
        } else {
            limit > of_floor
        };
        is_missed.then(|| {
            format!(
                "the limit of {limit} on {} is below the floor: rounding alone gives {}, so a \
                 harmless change can fail it",
                criterion.terms.name,
                significant(of_floor, 3)
            )
        })
    }
}

/// All that a gate holds its candidates to.
#[derive(Default)]
pub struct Rules {
    pub limits: Vec<Limit>,
    pub baseline: Option<Baseline>,
    /// What an inconclusive gate counts as.
    pub on_inconclusive: Option<Outcome>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.baseline.is_none()
    }

    /// If all the candidates are servers, puts each limit on what a server has in its place.
    pub fn suit<'a>(&mut self, mut candidates: impl Iterator<Item = &'a Variant> + Clone) {
        if candidates.clone().next().is_some() && candidates.all(Variant::is_served) {
            for limit in &mut self.limits {
                limit.criterion = limit.criterion.on_servers();
            }
            if let Some(baseline) = &mut self.baseline {
                baseline.is_for_servers = true;
            }
        }
    }

    pub fn needs_floor(&self) -> bool {
        self.baseline.is_some() || self.has_limit(Criterion::is_over_floor)
    }

    pub fn has_limit(&self, test: impl Fn(Criterion) -> bool) -> bool {
        self.limits.iter().any(|limit| test(limit.criterion))
    }

    /// Whether a limit or the baseline is on this axis itself.
    pub(super) fn needs_axis(&self, axis: AxisName) -> bool {
        self.pairs_on(axis) || self.limits_axis(axis)
    }

    fn pairs_on(&self, axis: AxisName) -> bool {
        self.baseline
            .as_ref()
            .is_some_and(|baseline| baseline.axes().contains(&axis))
    }

    fn limits_axis(&self, axis: AxisName) -> bool {
        self.has_limit(|criterion| criterion.axis() == Some(axis))
    }

    /// The axes that were chosen, which must cover the limits, or else just those that they need.
    pub fn axes(&self, chosen: Option<Vec<AxisName>>) -> Result<Vec<AxisName>> {
        let Some(chosen) = chosen else {
            let limits_composite = self.has_limit(Criterion::is_composite);
            let is_needed = |axis: &AxisName| {
                self.needs_axis(*axis) || (limits_composite && AxisName::USUAL.contains(axis))
            };
            return Ok(AxisName::all().filter(is_needed).collect());
        };
        // Of a baseline's axes, one is enough.
        let is_paired = chosen.iter().any(|&axis| self.pairs_on(axis));
        let is_needed =
            |&axis: &AxisName| self.limits_axis(axis) || (self.pairs_on(axis) && !is_paired);
        for axis in AxisName::all().filter(is_needed) {
            ensure!(
                chosen.contains(&axis),
                "a limit needs the {} axis, which --axes leaves out; add it",
                axis.name()
            );
        }
        Ok(chosen)
    }

    /// Of what more could still change the verdict on this run. Tasks that nothing judges are
    /// measured to their end, unless the gate has failed.
    pub fn wanted(&self, record: &Record) -> Wanted {
        let of_candidate = |candidate| self.checks(candidate, record);
        let mut checks: Vec<Check> = record.candidates.iter().flat_map(of_candidate).collect();
        if checks
            .iter()
            .any(|check| check.outcome_so_far() == Outcome::Fail)
        {
            return Wanted::default();
        }
        checks.retain(|check| check.outcome_so_far() == Outcome::Inconclusive);
        Wanted {
            chunks: checks.iter().any(|check| check.task.is_none()),
            items: checks.iter().any(|check| check.task.is_some())
                || !self.needs_axis(AxisName::Task),
        }
    }

    /// Each limit on one of a run's candidates, and then the baseline's checks.
    pub(super) fn checks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let mut checks = self.limit_checks(candidate, record.floor.as_ref());
        if let Some(baseline) = &self.baseline {
            checks.extend(baseline.checks(candidate, record));
        }
        checks
    }

    fn limit_checks(&self, candidate: &Candidate, floor: Option<&Candidate>) -> Vec<Check> {
        self.limits
            .iter()
            .flat_map(|limit| limit.checks(candidate, floor))
            .collect()
    }

    /// The verdict on a candidate that is part of no run.
    pub fn judge_alone(&self, candidate: &Candidate) -> GateVerdict {
        self.conclude(self.limit_checks(candidate, None))
    }

    pub(super) fn conclude(&self, checks: Vec<Check>) -> GateVerdict {
        let mut verdict = GateVerdict {
            outcome: worst(&checks),
            settled: false,
            checks,
            not_judged: Vec::new(),
        };
        if verdict.outcome == Outcome::Fail {
            return verdict;
        }
        if self.rests_on_proxies() {
            verdict.outcome = Outcome::Inconclusive;
            for check in &mut verdict.checks {
                check.overrule(
                    Outcome::Inconclusive,
                    "cosine and relative error can look perfect in a destroyed model; \
                     add a limit such as --max-kld",
                );
            }
        } else if let (Outcome::Inconclusive, Some(settlement)) =
            (verdict.outcome, self.on_inconclusive)
        {
            verdict.outcome = settlement;
            verdict.settled = true;
        }
        verdict
    }

    fn rests_on_proxies(&self) -> bool {
        let judges_output = self.baseline.is_some() || self.has_limit(Criterion::is_distance);
        !judges_output && self.has_limit(Criterion::is_proxy)
    }
}

/// With no check at all, nothing has been shown.
fn worst(checks: &[Check]) -> Outcome {
    let outcomes = checks.iter().map(|check| check.outcome);
    outcomes.max().unwrap_or(Outcome::Fail)
}
