//! Regression against an earlier run, by paired differences.

use super::figure::Evidence;
use crate::record::{Candidate, Check, Record, pairing};
use crate::spec::Variant;
use crate::stats::interval::Mean;
use crate::stats::sequential::{Scale, error_rate};
use anyhow::{Result, ensure};

pub struct Baseline {
    pub record: Record,
    pub max_regression_pct: f64,
    pub max_reference_drift_pct: f64,
}

/// A coarser reference would hide a regression. Its build, paths and placement are free to change.
fn reference_precision(record: &Record) -> String {
    let Variant { ctk, ctv, quant, ternary_pct, .. } = record.reference.label.parse().unwrap_or_default();
    Variant { ctk, ctv, quant, ternary_pct, ..Variant::default() }.to_string()
}

impl Baseline {
    pub fn check_comparable(&self, record: &Record) -> Result<()> {
        let (mut found, [ours, theirs]) = (
            pairing::differences(record, &self.record),
            [record, &self.record]
                .map(|record| record.settings.chunks.map_or("all".into(), |chunks| chunks.to_string())),
        );
        found.extend((ours != theirs).then(|| format!("--chunks ({ours} against {theirs})")));
        let [ours, theirs] = [record, &self.record].map(reference_precision);
        found.extend((ours != theirs).then(|| format!("the reference ({ours} against {theirs})")));
        ensure!(
            self.record.candidates.iter().any(|candidate| candidate.mean_kld().is_some()),
            "the baseline holds no KLD; make it again with the kld axis"
        );
        ensure!(
            found.is_empty(),
            "this run and the baseline differ in {}; use the baseline's settings, or make a new baseline",
            found.join(", ")
        );
        Ok(())
    }

    /// Two single candidates are compared whatever their specs; otherwise a label or a name must match.
    pub(super) fn checks(
        &self,
        candidate: &Candidate,
        among: usize,
        floor: Option<&Candidate>,
    ) -> [Check; 2] {
        let factor = 1.0 + self.max_regression_pct / 100.0;
        let regression = Check::open(
            candidate,
            "regression".into(),
            format!("KLD - {} x baseline - floor", crate::wording::significant(factor, 3)),
            true,
            0.0,
        );
        let drift = Check::open(
            candidate,
            "reference_drift".into(),
            "change in the reference's PPL (%)".into(),
            true,
            self.max_reference_drift_pct,
        );
        let olds = &self.record.candidates;
        let old = olds
            .iter()
            .find(|old| old.label == candidate.label)
            .or(olds.iter().find(|old| old.name == candidate.name))
            .or(olds.first().filter(|_| olds.len() == 1 && among == 1));
        let Some(new) = candidate.kld.ok().filter(|_| candidate.is_ok()) else { return [regression, drift] };
        let Some((old, difference)) = old
            .filter(|old| old.is_ok())
            .and_then(|old| old.kld.ok())
            .and_then(|old| Some((old, pairing::difference(new, old, factor)?)))
        else {
            return [regression, drift].map(|check| Check {
                note: Some("the baseline has no result for this candidate on these chunks".into()),
                ..check
            });
        };
        let evidence = |estimate| Evidence {
            estimate,
            units: difference.units,
            unit: "chunks",
            error_rate: error_rate(new.chunks, new.chunks_planned),
            scale: Scale::Linear,
        };
        let allowance = floor
            .into_iter()
            .chain(&self.record.floor)
            .filter_map(Candidate::mean_kld)
            .map(|floor| floor.value)
            .fold(0.0, f64::max);
        let losses = Mean::weighted(
            pairing::chunks(new, old)
                .into_iter()
                .map(|(new, old)| (new.nll_reference - old.nll_reference, new.tokens as f64)),
        );
        // The tolerance holds both ways, so the change is taken in the direction in which it lies.
        let change = losses
            .widened(new.resolution.unwrap_or(0.0))
            .symmetric()
            .map(|loss| 100.0 * (loss * losses.value.signum()).exp_m1());
        [
            regression
                .on(&evidence(difference.symmetric().map(|value| value - allowance)), [f64::MIN, f64::MAX]),
            drift.on(&evidence(change), [0.0, f64::MAX]),
        ]
    }
}
