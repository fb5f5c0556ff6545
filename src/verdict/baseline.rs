//! Regression against an earlier run, by paired differences.

use crate::axis::kld::Kld;
use crate::axis::kld::pairing::{Pair, difference, pairs};
use crate::axis::task::pairing::{ItemSet, regressions};
use crate::axis::task::{TaskSet, Tasks};
use crate::axis::{AxisName, Evidence, Findings, sampled};
use crate::backend::ChunkSummary;
use crate::record::pairing::{self, ChunkSet, Overlap};
use crate::record::{Candidate, Change, Check, ModelIdentity, Outcome, Record};
use crate::spec::Variant;
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::sequential::Scale;
use crate::wording::significant;
use anyhow::{Result, bail, ensure};

/// The ids of a baseline's checks. Records store them.
pub(super) const CHECK_IDS: [&str; 3] = [REGRESSION, REFERENCE_DRIFT, SAME_MODEL];
const REGRESSION: &str = "regression";
pub(super) const REFERENCE_DRIFT: &str = "reference_drift";
const SAME_MODEL: &str = "same_model";
const REVERSE_REGRESSION: &str = "reverse_regression";
pub(super) const TASK_REGRESSION: &str = "accuracy_regression";

/// Converters differ in a few small tensors, so one model's files may differ by this share.
const PARAMETER_TOLERANCE: f64 = 0.01;

/// An earlier run, and how far a new one may be from it.
pub struct Baseline {
    pub record: Record,
    pub max_regression_pct: f64,
    pub max_reference_drift_pct: f64,
    /// In points.
    pub max_accuracy_regression: f64,
    /// Whether the candidates that are held against it are all servers.
    pub is_for_servers: bool,
}

impl Baseline {
    /// Those on which it can be paired. One that holds nothing to pair is refused later, for lack
    /// of KLD.
    pub(super) fn axes(&self) -> Vec<AxisName> {
        let held = self.held_axes();
        if held.is_empty() {
            vec![self.axis_of_divergence()]
        } else {
            held
        }
    }

    fn axis_of_divergence(&self) -> AxisName {
        if self.is_for_servers {
            AxisName::Sampled
        } else {
            AxisName::Kld
        }
    }

    /// Of a sweep with both kinds of candidate, a server pairs on one divergence, and any other
    /// candidate on the other.
    fn held_axes(&self) -> Vec<AxisName> {
        let mut candidates = self.record.candidates.iter();
        let has_reverse_kld = candidates.any(|candidate| candidate.reverse_kld().is_some());
        let pairs_on_kld = self.has_kld() && !self.is_for_servers;
        let axes = [
            pairs_on_kld.then_some(AxisName::Kld),
            self.tasks().map(|_| AxisName::Task),
            (has_reverse_kld && !pairs_on_kld).then_some(AxisName::Sampled),
        ];
        axes.into_iter().flatten().collect()
    }

    fn has_kld(&self) -> bool {
        self.record
            .candidates
            .iter()
            .any(|candidate| candidate.kld().is_some())
    }

    fn tasks(&self) -> Option<&Tasks> {
        self.record.candidates.iter().find_map(Candidate::tasks)
    }

    /// A run that has none of its axes is held to the first, and refused.
    fn pairs_on(&self, axis: AxisName, record: &Record) -> bool {
        let mut shared = self.axes();
        if shared.iter().any(|&axis| record.settings.runs(axis)) {
            shared.retain(|&axis| record.settings.runs(axis));
        }
        shared.contains(&axis)
    }

    pub(super) fn check_comparable(&self, record: &Record) -> Result<()> {
        ensure!(
            !self.held_axes().is_empty(),
            "the baseline holds no KLD; make it again with the {} axis, and see to its warnings",
            self.axis_of_divergence().name()
        );
        let mut found = Vec::new();
        if self.pairs_on(AxisName::Kld, record) {
            found.extend(pairing::differences(record, &self.record));
        }
        if self.pairs_on(AxisName::Task, record) {
            found.extend(pairing::differences_in_tasks(record, &self.record));
            let answered = record.candidates.iter().find_map(Candidate::tasks);
            found.extend(answered.and_then(|tasks| self.lacking_tasks(&ItemSet::answered(tasks))));
        }
        if self.pairs_on(AxisName::Sampled, record) {
            found.extend(pairing::differences_in_samples(record, &self.record));
        }
        let [ours, theirs] = [record, &self.record].map(reference_precision);
        if ours != theirs {
            found.push(format!("the reference ({ours} against {theirs})"));
        }
        // A base file does not say what model it is of, so a run on one names the candidate's.
        let knows_both =
            !record.reference.label.is_unknown() && !self.record.reference.label.is_unknown();
        let [ours, theirs] = self.models(record);
        if knows_both && !could_be_one_model(ours, theirs) {
            found.push(format!(
                "the model ({} against {})",
                in_words(ours),
                in_words(theirs)
            ));
        }
        ensure!(found.is_empty(), refusal(&found.join(", ")));
        Ok(())
    }

    /// Before any inference: refuses a run that could not be paired, by its record so far, its
    /// `planned` chunks and its `tasks`.
    pub fn check_ahead(&self, record: &Record, planned: ChunkSet, tasks: &TaskSet) -> Result<()> {
        self.check_comparable(record)?;
        if self.pairs_on(AxisName::Task, record)
            && let Some(difference) = self.lacking_tasks(&ItemSet::planned(tasks))
        {
            bail!(refusal(&difference));
        }
        if self.pairs_on(AxisName::Kld, record)
            && let Some(theirs) = ChunkSet::of(&self.record)
        {
            let overlap = planned.overlap(&theirs);
            ensure!(
                !overlap.is_too_small(),
                refusal(&overlap.as_difference(record, &self.record))
            );
        }
        Ok(())
    }

    /// Ends the sentence "they differ in".
    fn lacking_tasks(&self, items: &ItemSet) -> Option<String> {
        let names = items.lacks(self.tasks()?);
        (!names.is_empty())
            .then(|| format!("--task (this run has no item of {})", names.join(" or ")))
    }

    /// Those of a run's tasks that it has no item of.
    pub(super) fn unpaired_tasks<'a>(&self, record: &'a Record) -> Vec<&'a str> {
        let of_run = record.candidates.iter().find_map(Candidate::tasks);
        match (self.tasks(), of_run) {
            (Some(own), Some(of_run)) => ItemSet::answered(own).lacks(of_run),
            _ => Vec::new(),
        }
    }

    /// What differs between the two runs without keeping them from being paired.
    pub(super) fn warnings(&self, record: &Record) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.other_model_file(record));
        if let Some(overlap) = Overlap::of(record, &self.record)
            && overlap.shared < overlap.expected
        {
            warnings.push(format!(
                "this run and the baseline differ in {}, so only those are paired; \
                 make a new baseline to pair all",
                overlap.as_difference(record, &self.record)
            ));
        }
        if let Some(difference) = pairing::difference_in_groups(record, &self.record) {
            warnings.push(format!(
                "this run and the baseline differ in {difference}; only the corpus's KLD is paired"
            ));
        }
        if let Some(difference) = pairing::difference_in_fitted_layers(record, &self.record) {
            warnings.push(format!("this run and the baseline differ in {difference}"));
        }
        if self.floors(record).any(Candidate::is_doubtful_kld_floor) {
            warnings.push(
                "the floor of this run or of the baseline is far above rounding, so it excuses no \
                 regression"
                    .into(),
            );
        }
        let held = self.chunks();
        let planned = record.planned_chunks();
        if planned > held && self.has_kld() {
            warnings.push(format!(
                "the baseline holds only {held} chunks, so no more of this run's {planned} are \
                 paired; make it again with --chunks {planned} to pair all"
            ));
        }
        warnings
    }

    /// The most chunks that a run can be paired on.
    pub(super) fn chunks(&self) -> usize {
        self.record.klds().map(|kld| kld.chunks).max().unwrap_or(0)
    }

    /// The run's and its own, where they have one.
    fn floors<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Candidate> {
        record.floor.iter().chain(&self.record.floor)
    }

    /// The run's, and then its own.
    fn models<'a>(&'a self, record: &'a Record) -> [&'a ModelIdentity; 2] {
        [&record.provenance.model, &self.record.provenance.model]
    }

    fn other_model_file(&self, record: &Record) -> Option<String> {
        let [ours, theirs] = self.models(record);
        (ours.sha256 != theirs.sha256).then(|| {
            format!(
                "the baseline was made from another model file: {} (SHA-256 {:.12}), \
                 not {} ({:.12})",
                theirs.name, theirs.sha256, ours.name, ours.sha256
            )
        })
    }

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

    pub(super) fn checks(&self, candidate: &Candidate, record: &Record) -> Vec<Check> {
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

/// A coarser reference would hide a regression. Its build, paths and placement are free to change.
fn reference_precision(record: &Record) -> String {
    let mut precision = Variant::default();
    if let Some(Variant { cache, recipe, .. }) = record.reference.label.variant() {
        precision = precision.with_cache_types(&cache.k_type, &cache.v_type);
        precision.recipe.quant = recipe.quant.clone();
        precision.recipe.ternary_pct = recipe.ternary_pct;
        precision.recipe.tensor_types = recipe.tensor_types.clone();
        precision.recipe.tensor_type_file = recipe.tensor_type_file.clone();
        precision.recipe.token_embedding_type = recipe.token_embedding_type.clone();
        precision.recipe.output_tensor_type = recipe.output_tensor_type.clone();
    }
    precision.to_string()
}

fn could_be_one_model(ours: &ModelIdentity, theirs: &ModelIdentity) -> bool {
    let size_change = ours.parameters.abs_diff(theirs.parameters) as f64 / theirs.parameters as f64;
    ours.architecture == theirs.architecture
        && size_change <= PARAMETER_TOLERANCE
        && ours.quantized == theirs.quantized
}

fn in_words(model: &ModelIdentity) -> String {
    let quantized = if model.quantized { ", quantized" } else { "" };
    format!(
        "{}, {} with {} parameters{quantized}",
        model.name, model.architecture, model.parameters
    )
}

fn refusal(differences: &str) -> String {
    format!(
        "this run and the baseline differ in {differences}; \
         use the baseline's settings, or make a new baseline"
    )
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
