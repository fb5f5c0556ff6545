//! An earlier run as a baseline, and whether a new one can be paired with it.

mod checks;

pub(super) use checks::{CHUNK_CHECK_IDS, REFERENCE_DRIFT, TASK_REGRESSION};

use crate::axis::AxisName;
use crate::axis::task::pairing::ItemSet;
use crate::axis::task::{TaskSet, Tasks};
use crate::record::pairing::{self, ChunkSet, Overlap};
use crate::record::{Candidate, ModelIdentity, Record};
use crate::spec::Variant;
use anyhow::{Result, bail, ensure};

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
