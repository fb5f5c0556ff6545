//! A comparison as a document and as frames.

use super::{Comparison, Row};
use crate::axis::AxisName;
use crate::document::frame::{Columns, Frame};
use crate::document::{BYTES, Block, Cell, Document, ONE_DECIMAL, THREE_DIGITS};
use crate::record::Status;
use crate::report::folder::OutputFile;
use crate::report::frames::score_columns;
use crate::report::{MOST_REASONS, all_frame_files, charts, frame_files, yardstick};
use crate::stats::Estimate;
use crate::wording::{capitalized, count};
use anyhow::Result;

impl Comparison {
    pub fn document(&self) -> Document {
        let mut blocks = vec![Block::Lead(self.lead())];
        let changes = Vec::from_iter(self.rows.iter().filter_map(change).take(MOST_REASONS));
        if !changes.is_empty() {
            blocks.push(Block::List(changes));
        }
        blocks.extend([Block::Note(yardstick::explanation()), self.table()]);
        blocks.extend(Block::titled_list("Warnings", self.warnings.clone()));
        if let Some(mut merged) = self.merged.clone() {
            for (cell, name) in merged.candidates.iter_mut().zip(&self.merged_names) {
                cell.name = name.clone();
            }
            // A map of cache types would mix the runs up.
            blocks.extend(charts::plots(&merged, Vec::new(), &[]));
        }
        Document {
            title: "Runs compared".into(),
            blocks,
        }
    }

    fn lead(&self) -> String {
        let differences = self.rows.iter().filter_map(|row| row.paired_difference);
        let paired: Vec<Estimate> = differences
            .filter(|difference| difference.ci95.is_some())
            .collect();
        if paired.is_empty() {
            return format!(
                "{}, none of which can be paired with the first run's. Score them with the same text and flags to compare them.",
                count(self.rows.len(), "result")
            );
        }
        let higher = paired
            .iter()
            .filter(|difference| difference.low() > 0.0)
            .count();
        let lower = paired
            .iter()
            .filter(|difference| difference.high() < 0.0)
            .count();
        format!(
            "Against the first run, KLD is higher (worse) in {higher}, lower in {lower} and not told \
             apart in {} of {}.",
            paired.len() - higher - lower,
            count(paired.len(), "result")
        )
    }

    fn table(&self) -> Block {
        let axes: Vec<String> = axes_shown_by_score()
            .map(|axis| capitalized(axis.name()))
            .collect();
        let mut head = vec![
            "Run",
            "Variant",
            "Memory",
            "Mean KLD\n(95% interval)",
            "Less the first run's\n(paired)",
        ];
        head.extend(axes.iter().map(String::as_str));
        head.extend(["Composite", "Status"]);
        Block::table(&head, self.rows.iter().map(cells))
    }

    /// Its own frame, and those of all our runs together.
    pub fn frame_files(&self) -> Result<Vec<OutputFile>> {
        let mut files = frame_files(&self.frame()?, "comparison")?;
        if let Some(merged) = &self.merged {
            files.extend(all_frame_files(merged)?);
        }
        Ok(files)
    }

    fn frame(&self) -> Result<Frame> {
        let mut columns = Columns::of(&self.rows)
            .with("run", |row| row.run.clone())
            .with("name", |row| row.name.clone())
            .with("status", |row| row.status.name().to_string())
            .with("memory_bytes", |row| row.memory_bytes)
            .estimate("kld", |row| row.kld)
            .estimate("paired_difference", |row| row.paired_difference);
        for (axis, heading) in score_columns() {
            columns = columns.estimate(heading, |row| row.scores[&axis]);
        }
        columns
            .estimate("composite", |row| row.composite)
            .with("band", |row| row.band.clone())
            .frame()
    }
}

/// KLD is shown as itself.
fn axes_shown_by_score() -> impl Iterator<Item = AxisName> {
    AxisName::scored().filter(|axis| *axis != AxisName::Kld)
}

/// A sentence, if it surely differs from its counterpart.
fn change(row: &Row) -> Option<String> {
    let difference = row.paired_difference?;
    let verdict = match difference.ci95? {
        [low, _] if low > 0.0 => "worse, so prefer the first run's",
        [_, high] if high < 0.0 => "better, so prefer it",
        _ => return None,
    };
    Some(format!(
        "{} in {} is {verdict}: its KLD is {}, and differs by {}.",
        row.shown_name,
        row.run,
        THREE_DIGITS(row.kld?.value),
        THREE_DIGITS(difference.value.abs())
    ))
}

fn cells(row: &Row) -> Vec<Cell> {
    let score_cell =
        |score: Option<Estimate>| Cell::number(score.map(|score| score.value), ONE_DECIMAL);
    let mut cells = vec![
        Cell::from(&row.run),
        Cell::from(&row.shown_name),
        Cell::number(row.memory_bytes.map(|bytes| bytes as f64), BYTES),
        Cell::estimate(row.kld, THREE_DIGITS),
        Cell::estimate(row.paired_difference, THREE_DIGITS),
    ];
    cells.extend(axes_shown_by_score().map(|axis| score_cell(row.scores[&axis])));
    cells.push(score_cell(row.composite));
    cells.push(match row.status {
        Status::Ok => Cell::default(),
        status => Cell::from(status.name()),
    });
    cells
}
