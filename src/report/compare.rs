//! Several runs side by side.

use crate::compat::Foreign;
use crate::document::frame::{Columns, Frame};
use crate::document::{BYTES, Block, Cell, Document, ONE_DECIMAL, THREE_DIGITS};
use crate::record::{Candidate, Record, pairing};
use crate::spec::settings::AxisName;
use crate::stats::Estimate;
use crate::wording::count;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;

pub enum Run {
    Ours(Box<Record>),
    Foreign(Foreign),
}

#[derive(Serialize)]
struct Row {
    run: String,
    name: String,
    status: &'static str,
    memory_bytes: Option<u64>,
    kld: Option<Estimate>,
    /// Less the KLD of its counterpart in the first run, on the chunks that both ran.
    paired_difference: Option<Estimate>,
    scores: BTreeMap<AxisName, Option<Estimate>>,
    composite: Option<Estimate>,
    band: Option<String>,
}

#[derive(Serialize)]
pub struct Comparison {
    rows: Vec<Row>,
    pub warnings: Vec<String>,
    /// All of our runs' candidates as one record, each run a group.
    #[serde(skip)]
    pub merged: Option<Record>,
}

impl Comparison {
    pub fn of(runs: &[(String, Run)]) -> Self {
        let first = runs.iter().find_map(|(name, run)| {
            if let Run::Ours(record) = run {
                Some((name.as_str(), &**record))
            } else {
                None
            }
        });
        let mut all = Self {
            rows: Vec::new(),
            warnings: Vec::new(),
            merged: first.map(|(_, record)| Record {
                candidates: Vec::new(),
                ..record.clone()
            }),
        };
        for (run, contents) in runs {
            match contents {
                Run::Ours(record) => all.add(
                    run,
                    record,
                    first.filter(|(_, first)| !std::ptr::eq(&**record, *first)),
                ),
                Run::Foreign(report) => {
                    all.warnings.extend(first.map(|_| format!("{run} is in the Python REFRACT's layout: it has no intervals or chunks to pair, and its trajectory score divides by the candidate's length")));
                    all.rows.push(Row {
                        run: run.clone(),
                        name: format!("{} {}", report.model, report.candidate),
                        status: "ok",
                        memory_bytes: None,
                        kld: report.mean_kld.map(Estimate::bare),
                        paired_difference: None,
                        scores: AxisName::ALL
                            .map(|axis| (axis, report.scores[axis as usize].map(Estimate::bare)))
                            .into(),
                        composite: report.composite.map(Estimate::bare),
                        band: report.band.clone(),
                    });
                }
            }
        }
        all
    }

    fn add(&mut self, run: &str, record: &Record, first: Option<(&str, &Record)>) {
        let mut pairable = None;
        if let Some((name, first)) = first {
            let mut found = pairing::differences(record, first);
            pairable = found.is_empty().then_some(first);
            found.extend(
                (record.provenance.model.sha256 != first.provenance.model.sha256
                    || record.reference.label != first.reference.label)
                    .then(|| "the reference".into()),
            );
            let answers = |record: &Record| {
                record.provenance.prompts.as_ref().map(|prompts| {
                    (
                        prompts.sha256.clone(),
                        record.settings.n_predict,
                        record.settings.raw,
                    )
                })
            };
            found.extend(
                answers(record)
                    .zip(answers(first))
                    .filter(|(a, b)| a != b)
                    .map(|_| "the prompts or their settings".into()),
            );
            found.extend(
                (record.settings.axes != first.settings.axes)
                    .then(|| "the axes behind the composite".into()),
            );
            found.extend(
                (record.settings.at_ctx != first.settings.at_ctx)
                    .then(|| "the context at which memory is given".into()),
            );
            self.warnings.extend((!found.is_empty()).then(|| {
                format!(
                    "{run} is not fully comparable with {name}: they differ in {}",
                    found.join(", ")
                )
            }));
        }
        for cell in &record.candidates {
            let counterpart = pairable.and_then(|first| {
                first
                    .candidates
                    .iter()
                    .find(|other| other.label == cell.label)
                    .or(first
                        .candidates
                        .first()
                        .filter(|_| first.candidates.len() == 1))
            });
            let paired = counterpart
                .filter(|other| other.is_ok() && cell.is_ok())
                .and_then(|other| pairing::difference(cell.kld.ok()?, other.kld.ok()?, 1.0));
            self.rows.push(Row {
                run: run.into(),
                name: cell.name.clone(),
                status: cell.status.name(),
                memory_bytes: cell.memory_bytes(),
                kld: cell.mean_kld(),
                paired_difference: paired.map(|paired| paired.symmetric()),
                scores: AxisName::ALL
                    .map(|axis| (axis, cell.score(axis).filter(|_| cell.is_ok())))
                    .into(),
                composite: cell.composite,
                band: cell.band.map(|band| band.name().into()),
            });
            self.merged.iter_mut().for_each(|merged| {
                merged.candidates.push(Candidate {
                    name: format!("{run}: {}", cell.name),
                    group: Some(run.into()),
                    ..cell.clone()
                })
            });
        }
    }

    pub fn document(&self) -> Result<Document> {
        let paired: Vec<Estimate> = self
            .rows
            .iter()
            .filter_map(|row| row.paired_difference)
            .filter(|paired| paired.ci95.is_some())
            .collect();
        let (higher, lower) = (
            paired.iter().filter(|paired| paired.low() > 0.0).count(),
            paired.iter().filter(|paired| paired.high() < 0.0).count(),
        );
        let lead = match paired.len() {
            0 => format!(
                "{}, none of which can be paired with the first run's.",
                count(self.rows.len(), "result")
            ),
            all => format!(
                "Paired with the first run, mean KLD is higher in {higher}, lower in {lower} and not told apart in {} of {}.",
                all - higher - lower,
                count(all, "result")
            ),
        };
        let rows = self.rows.iter().map(|row| {
            let front = [
                (&row.run).into(),
                (&row.name).into(),
                Cell::number(row.memory_bytes.map(|bytes| bytes as f64), BYTES),
                Cell::estimate(row.kld, THREE_DIGITS),
                Cell::estimate(row.paired_difference, THREE_DIGITS),
            ];
            let scores = row
                .scores
                .values()
                .skip(1)
                .chain([&row.composite])
                .map(|score| Cell::number(score.map(|score| score.value), ONE_DECIMAL));
            front
                .into_iter()
                .chain(scores)
                .chain([row
                    .band
                    .as_deref()
                    .unwrap_or(if row.status == "ok" { "" } else { row.status })
                    .into()])
                .collect()
        });
        let head = [
            "Run",
            "Variant",
            "Memory",
            "Mean KLD\n(95% interval)",
            "Less the first run's\n(paired)",
            "Trajectory",
            "Needle",
            "Perturbation",
            "Composite",
            "Band",
        ];
        let mut blocks = vec![Block::Lead(lead), Block::table(&head, rows)];
        blocks.extend(Block::titled_list("Warnings", self.warnings.clone()));
        if let Some(merged) = &self.merged {
            blocks.extend(
                super::charts::plots(merged, &super::variants(merged)?)
                    .into_iter()
                    .filter(|plot| !plot.name.starts_with("kv-heatmap"))
                    .map(Block::Plot),
            );
        }
        Ok(Document {
            title: "Runs compared".into(),
            blocks,
        })
    }

    pub fn frame(&self) -> Result<Frame> {
        let mut columns = Columns::of(&self.rows)
            .with("run", |row| row.run.clone())
            .with("name", |row| row.name.clone())
            .with("status", |row| row.status.to_string())
            .with("memory_bytes", |row| row.memory_bytes)
            .estimate("kld", |row| row.kld)
            .estimate("paired_difference", |row| row.paired_difference);
        for axis in AxisName::ALL {
            columns = columns.estimate(&format!("{}_score", axis.name()), |row| row.scores[&axis]);
        }
        columns
            .estimate("composite", |row| row.composite)
            .with("band", |row| row.band.clone())
            .frame()
    }
}
