//! Regression against an earlier run, by paired differences.

use super::figure::Evidence;
use crate::record::{Candidate, Check, Record, pairing};
use crate::stats::interval::Mean;
use crate::stats::sequential::{Scale, error_rate};
use anyhow::{Result, ensure};

pub struct Baseline {
    pub record: Record,
    pub max_regression_pct: f64,
    pub max_reference_drift_pct: f64,
}

/// What keeps two runs' chunks from being paired. The llama.cpp build is no such thing.
pub fn differences(ours: &Record, theirs: &Record) -> Vec<String> {
    let corpus = |record: &Record| {
        record
            .provenance
            .corpus
            .as_ref()
            .map_or("none".into(), |corpus| format!("{:.12}, {} tokens", corpus.sha256, corpus.tokens))
    };
    let aspects = |record: &Record| {
        let settings = &record.settings;
        [
            ("the protocol", record.protocol.to_string()),
            ("the backend", format!("{:?}", settings.backend).to_lowercase()),
            ("the corpus", corpus(record)),
            ("--ctx", settings.ctx.to_string()),
            ("--depth", settings.depth.to_string()),
            ("--exact", settings.exact.to_string()),
            ("--parse-special", settings.parse_special.to_string()),
        ]
    };
    let mut found: Vec<String> = aspects(ours)
        .into_iter()
        .zip(aspects(theirs))
        .filter(|(a, b)| a != b)
        .map(|((name, a), (_, b))| format!("{name} ({a} against {b})"))
        .collect();
    let [a, b] =
        [ours, theirs].map(|record| record.candidates.iter().find_map(|candidate| candidate.kld.ok()));
    if let (true, Some(a), Some(b)) = (found.is_empty(), a, b) {
        let common = a
            .per_chunk
            .iter()
            .filter(|chunk| b.per_chunk.iter().any(|other| other.chunk == chunk.chunk))
            .count();
        found.extend(
            (pairing::chunks(a, b).len() < common)
                .then(|| "the tokens (the same text was tokenized or cut differently)".into()),
        );
    }
    found
}

impl Baseline {
    pub fn check_comparable(&self, record: &Record) -> Result<()> {
        let (mut found, [ours, theirs]) = (
            differences(record, &self.record),
            [record, &self.record]
                .map(|record| record.settings.chunks.map_or("all".into(), |chunks| chunks.to_string())),
        );
        found.extend((ours != theirs).then(|| format!("--chunks ({ours} against {theirs})")));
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
            format!("KLD - {} x baseline - floor", crate::wording::significant(factor, 3)),
            true,
            0.0,
        );
        let drift = Check::open(
            candidate,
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
