//! Several runs side by side.

mod saved;
mod shown;

use super::names::naming_of;
use crate::axis::AxisName;
use crate::compat::Foreign;
use crate::record::{Candidate, Record, Status, pairing};
use crate::stats::Estimate;
use anyhow::Result;
use saved::Contents;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// One candidate of one run.
#[derive(Serialize)]
struct Row {
    run: String,
    name: String,
    /// The name that people see.
    #[serde(skip)]
    shown_name: String,
    status: Status,
    memory_bytes: Option<u64>,
    kld: Option<Estimate>,
    /// Less the KLD of its counterpart in the first run, on the chunks that both ran.
    paired_difference: Option<Estimate>,
    scores: BTreeMap<AxisName, Option<Estimate>>,
    composite: Option<Estimate>,
    band: Option<String>,
}

/// All candidates of several runs, each paired with the first of our own runs where it can be.
#[derive(Default, Serialize)]
pub struct Comparison {
    rows: Vec<Row>,
    pub warnings: Vec<String>,
    /// All of our runs' candidates as one record, each run a group.
    #[serde(skip)]
    merged: Option<Record>,
    /// What people see each of those by.
    #[serde(skip)]
    merged_names: Vec<String>,
}

#[derive(Clone, Copy)]
struct NamedRecord<'a> {
    name: &'a str,
    record: &'a Record,
}

impl Comparison {
    pub fn of_files(files: &[PathBuf]) -> Result<Self> {
        let runs = saved::read_all(files)?;
        let has_ours = runs
            .iter()
            .any(|run| matches!(run.contents, Contents::Ours(_)));
        let mut comparison = Self::default();
        let mut first = None;
        for run in &runs {
            match &run.contents {
                Contents::Ours(record) => {
                    let ours = NamedRecord {
                        name: &run.name,
                        record,
                    };
                    comparison.add_ours(ours, first);
                    first.get_or_insert(ours);
                }
                Contents::Foreign(report) => comparison.add_foreign(&run.name, report, has_ours),
            }
        }
        Ok(comparison)
    }

    fn add_foreign(&mut self, run: &str, report: &Foreign, is_beside_ours: bool) {
        if is_beside_ours {
            self.warnings.push(format!(
                "{run} is in the Python REFRACT's layout: it has no intervals or chunks to pair, \
                 and its trajectory score divides by the candidate's length"
            ));
        }
        let name = format!("{} {}", report.model, report.candidate);
        self.rows.push(Row {
            run: run.into(),
            shown_name: name.clone(),
            name,
            status: Status::Ok,
            memory_bytes: None,
            kld: report.mean_kld.map(Estimate::bare),
            paired_difference: None,
            scores: by_axis(|axis| report.scores.get(&axis).copied().map(Estimate::bare)),
            composite: report.composite.map(Estimate::bare),
            band: report.band.clone(),
        });
    }

    fn add_ours(&mut self, run: NamedRecord, first: Option<NamedRecord>) {
        let mut pairable = None;
        if let Some(first) = first {
            let mut differences = pairing::differences(run.record, first.record);
            if differences.is_empty() {
                pairable = Some(first.record);
            }
            differences.extend(lesser_differences(run.record, first.record));
            if !differences.is_empty() {
                self.warnings.push(format!(
                    "{} is not fully comparable with {}: they differ in {}",
                    run.name,
                    first.name,
                    differences.join(", ")
                ));
            }
        }
        let merged = self.merged.get_or_insert_with(|| Record {
            candidates: Vec::new(),
            verdict: None,
            ..run.record.clone()
        });
        let naming = naming_of(run.record);
        for cell in &run.record.candidates {
            let shown_name = naming.of(&cell.name);
            self.merged_names
                .push(format!("{}: {shown_name}", run.name));
            let counterpart = pairable.and_then(|first| counterpart(cell, first));
            self.rows
                .push(Row::of(run.name, cell, shown_name, counterpart));
            merged.candidates.push(Candidate {
                name: format!("{}: {}", run.name, cell.name),
                group: Some(run.name.into()),
                ..cell.clone()
            });
        }
    }
}

impl Row {
    fn of(
        run: &str,
        cell: &Candidate,
        shown_name: String,
        counterpart: Option<&Candidate>,
    ) -> Self {
        let difference = counterpart.and_then(|other| pairing::kld_difference(cell, other, 1.0));
        Self {
            run: run.into(),
            name: cell.name.clone(),
            shown_name,
            status: cell.status,
            memory_bytes: cell.memory_bytes(),
            kld: cell.mean_kld(),
            paired_difference: difference.map(|difference| difference.symmetric()),
            scores: by_axis(|axis| cell.score(axis)),
            composite: cell.composite,
            band: cell.band.map(|band| band.name().into()),
        }
    }
}

fn by_axis(score: impl Fn(AxisName) -> Option<Estimate>) -> BTreeMap<AxisName, Option<Estimate>> {
    AxisName::scored().map(|axis| (axis, score(axis))).collect()
}

/// The first run's only candidate, or the one with the same spec.
fn counterpart<'a>(cell: &Candidate, first: &'a Record) -> Option<&'a Candidate> {
    match &first.candidates[..] {
        [only] => Some(only),
        all => all.iter().find(|other| other.label == cell.label),
    }
}

/// What makes two runs' figures mean other things, though their chunks can be paired.
fn lesser_differences(ours: &Record, theirs: &Record) -> Vec<String> {
    let mut found = Vec::new();
    if ours.provenance.model.sha256 != theirs.provenance.model.sha256
        || ours.reference.label != theirs.reference.label
    {
        found.push("the reference".into());
    }
    if let (Some(our_prompts), Some(their_prompts)) =
        (&ours.provenance.prompts, &theirs.provenance.prompts)
        && (our_prompts.sha256 != their_prompts.sha256
            || ours.settings.n_predict != theirs.settings.n_predict
            || ours.settings.raw != theirs.settings.raw)
    {
        found.push("the prompts or their settings".into());
    }
    found.extend(pairing::difference_in_groups(ours, theirs));
    found.extend(pairing::difference_in_fitted_layers(ours, theirs));
    if ours.settings.axes != theirs.settings.axes {
        found.push("the axes behind the composite".into());
    }
    if ours.settings.at_ctx != theirs.settings.at_ctx {
        found.push("the context at which memory is given".into());
    }
    found
}
