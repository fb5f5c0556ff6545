//! Regression against an earlier run, by paired differences.

use super::figure::Evidence;
use crate::record::pairing::{self, ChunkSet};
use crate::record::{Candidate, Check, ChunkValues, Kld, ModelIdentity, Outcome, Record};
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sequential::{Scale, error_rate};
use crate::wording::significant;
use anyhow::{Result, ensure};

/// The ids of a baseline's checks. Records store them.
pub const REGRESSION: &str = "regression";
pub const REFERENCE_DRIFT: &str = "reference_drift";
pub const SAME_MODEL: &str = "same_model";

/// Converters differ in a few small tensors, so one model's files may differ by this share of parameters.
const PARAMETER_TOLERANCE: f64 = 0.01;

pub struct Baseline {
    pub record: Record,
    pub max_regression_pct: f64,
    pub max_reference_drift_pct: f64,
}

/// A coarser reference would hide a regression. Its build, paths and placement are free to change.
fn reference_precision(record: &Record) -> String {
    let reference: Variant = record.reference.label.parse().unwrap_or_default();
    let mut precision =
        Variant::default().with_cache_types(&reference.cache.k_type, &reference.cache.v_type);
    precision.recipe.quant = reference.recipe.quant;
    precision.recipe.ternary_pct = reference.recipe.ternary_pct;
    precision.to_string()
}

fn could_be_one_model(ours: &ModelIdentity, theirs: &ModelIdentity) -> bool {
    let size_change = ours.parameters.abs_diff(theirs.parameters) as f64 / theirs.parameters as f64;
    ours.architecture == theirs.architecture
        && size_change <= PARAMETER_TOLERANCE
        && ours.quantized == theirs.quantized
}

fn described(model: &ModelIdentity) -> String {
    let quantized = if model.quantized { ", quantized" } else { "" };
    format!(
        "{}, {} with {} parameters{quantized}",
        model.name, model.architecture, model.parameters
    )
}

fn refusal(differences: &[String]) -> String {
    format!(
        "this run and the baseline differ in {}; use the baseline's settings, or make a new baseline",
        differences.join(", ")
    )
}

impl Baseline {
    pub fn check_comparable(&self, record: &Record) -> Result<()> {
        ensure!(
            self.record
                .candidates
                .iter()
                .any(|candidate| candidate.mean_kld().is_some()),
            "the baseline holds no KLD; make it again with the kld axis"
        );
        let mut found = pairing::differences(record, &self.record);
        let [ours, theirs] = [record, &self.record].map(reference_precision);
        if ours != theirs {
            found.push(format!("the reference ({ours} against {theirs})"));
        }
        let [ours, theirs] = [record, &self.record].map(|record| &record.provenance.model);
        // llama-perplexity's base file does not say what model it is of, so such a run names the candidate's.
        let knows_both = [record, &self.record]
            .iter()
            .all(|record| !record.reference.label.is_empty());
        if knows_both && !could_be_one_model(ours, theirs) {
            found.push(format!(
                "the model ({} against {})",
                described(ours),
                described(theirs)
            ));
        }
        ensure!(found.is_empty(), refusal(&found));
        Ok(())
    }

    /// Before any inference: refuses a run whose `planned` chunks could not be paired.
    pub fn check_chunks(&self, planned: &ChunkSet, record: &Record) -> Result<()> {
        if let Some(overlap) = ChunkSet::of(&self.record).map(|theirs| planned.overlap(&theirs)) {
            ensure!(
                !overlap.is_too_small(),
                refusal(&[overlap.as_difference(record, &self.record)])
            );
        }
        Ok(())
    }

    /// What differs between the two runs without keeping them from being paired.
    pub fn warnings(&self, record: &Record) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.other_file(record));
        let overlap = ChunkSet::of(record)
            .zip(ChunkSet::of(&self.record))
            .map(|(ours, theirs)| ours.overlap(&theirs));
        if let Some(overlap) = overlap.filter(|overlap| overlap.shared < overlap.expected) {
            warnings.push(format!(
                "this run and the baseline differ in {}, so only those are paired; make a new baseline to pair all",
                overlap.as_difference(record, &self.record)
            ));
        }
        let planned = record
            .candidates
            .iter()
            .filter_map(|candidate| candidate.kld.ok())
            .map(|kld| kld.chunks_planned);
        if let Some(planned) = planned.max().filter(|planned| *planned > self.chunks()) {
            warnings.push(format!(
                "the baseline holds only {} chunks, so no more of this run's {planned} are paired; make it again with --chunks {planned} to pair all",
                self.chunks()
            ));
        }
        warnings
    }

    /// The most chunks that a run can be paired on.
    pub fn chunks(&self) -> usize {
        let measured = self
            .record
            .candidates
            .iter()
            .filter_map(|candidate| candidate.kld.ok());
        measured.map(|kld| kld.chunks).max().unwrap_or(0)
    }

    fn other_file(&self, record: &Record) -> Option<String> {
        let [ours, theirs] = [record, &self.record].map(|record| &record.provenance.model);
        (ours.sha256 != theirs.sha256).then(|| {
            format!(
                "the baseline was made from another model file: {} (SHA-256 {:.12}), not {} ({:.12})",
                theirs.name, theirs.sha256, ours.name, ours.sha256
            )
        })
    }

    /// Two single candidates are compared whatever their specs; otherwise a label or a name must match.
    fn counterpart(&self, candidate: &Candidate, record: &Record) -> Option<&Kld> {
        let olds = &self.record.candidates;
        let are_both_single = olds.len() == 1 && record.candidates.len() == 1;
        let old = olds
            .iter()
            .find(|old| old.label == candidate.label)
            .or(olds.iter().find(|old| old.name == candidate.name))
            .or(olds.first().filter(|_| are_both_single))?;
        old.kld.ok().filter(|_| old.is_ok())
    }

    pub(super) fn checks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
        let factor = 1.0 + self.max_regression_pct / 100.0;
        let open = |id: &str, figure: &str, limit| {
            Check::open(candidate, id.into(), figure.into(), true, limit)
        };
        let regression = open(
            REGRESSION,
            &format!("KLD - {} x baseline - floor", significant(factor, 3)),
            0.0,
        );
        let drift = open(
            REFERENCE_DRIFT,
            "change in the reference's PPL (%)",
            self.max_reference_drift_pct,
        );
        let Some(new) = candidate.kld.ok().filter(|_| candidate.is_ok()) else {
            return vec![regression, drift];
        };
        let old = self.counterpart(candidate, record);
        let Some((old, difference)) =
            old.zip(old.and_then(|old| pairing::difference(new, old, factor)))
        else {
            // The chunks that the baseline has may be still to come.
            let outcome = if old.is_some() && new.stopped_early {
                Outcome::Inconclusive
            } else {
                Outcome::Fail
            };
            let note = "the baseline has no result for this candidate on these chunks";
            return [regression, drift]
                .map(|check| Check {
                    outcome,
                    note: Some(note.into()),
                    ..check
                })
                .into();
        };
        let evidence = |estimate: Estimate| Evidence {
            estimate,
            units: difference.units,
            unit: "chunks",
            chunks_per_unit: Some(1),
            error_rate: error_rate(new.chunks, new.chunks_planned),
            scale: Scale::Linear,
        };
        let floors = record
            .floor
            .iter()
            .chain(&self.record.floor)
            .filter_map(Candidate::mean_kld);
        let allowance = floors.map(|floor| floor.value).fold(0.0, f64::max);
        let beyond_floor = difference.symmetric().map(|value| value - allowance);
        let mut checks = vec![
            regression.on(&evidence(beyond_floor), [f64::MIN, f64::MAX]),
            drift.on(
                &evidence(reference_change_pct(new, old, |change| change)),
                [0.0, f64::MAX],
            ),
        ];
        // Two models can have the same perplexity on the whole, but not chunk by chunk.
        if let Some(mismatch) = self.other_file(record) {
            let figure = "the reference's change in a chunk's PPL (%)";
            let change = evidence(reference_change_pct(new, old, f64::abs));
            let mut check =
                open(SAME_MODEL, figure, self.max_reference_drift_pct).on(&change, [0.0, f64::MAX]);
            if check.outcome == Outcome::Fail {
                check.note = Some(mismatch);
            }
            checks.push(check);
        }
        checks
    }
}

/// How far the reference's perplexity moved, with each chunk's change in loss put through `each`.
fn reference_change_pct(new: &Kld, old: &Kld, each: fn(f64) -> f64) -> Estimate {
    let pairs = pairing::chunks(new, old);
    let changes = pairs
        .iter()
        .map(|(new, old)| (each(loss_change(new, old)), new.tokens as f64));
    let change = Mean::weighted(changes).widened(new.resolution.unwrap_or(0.0));
    // The tolerance holds both ways, so the change is taken in the direction in which it lies.
    change
        .symmetric()
        .map(|loss| 100.0 * (loss * change.value.signum()).exp_m1())
}

/// A record of protocol 1 from llama-perplexity has only the clipped loss, which is then taken on both sides.
fn loss_change(new: &ChunkValues, old: &ChunkValues) -> f64 {
    if new.nll_reference_clipped.is_some() == old.nll_reference_clipped.is_some() {
        return new.nll_reference - old.nll_reference;
    }
    let clipped = |chunk: &ChunkValues| chunk.nll_reference_clipped.unwrap_or(chunk.nll_reference);
    clipped(new) - clipped(old)
}
