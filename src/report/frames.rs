//! The record as frames: one by variant, and those of each axis.

use crate::axis::{AxisName, Figure, FigureKind, Named, NamedFrame};
use crate::backend::Effective;
use crate::document::frame::{Columns, Frame};
use crate::record::{Candidate, Record, pareto};
use anyhow::Result;

/// Without those that would have no rows, but for the variants'.
pub fn all(record: &Record) -> Result<Vec<NamedFrame>> {
    let mut frames = vec![NamedFrame {
        name: "variants",
        frame: variants(record)?,
    }];
    let sides: Vec<Named> = record.sides().map(Candidate::named_results).collect();
    for name in AxisName::all() {
        let of_axis = name.axis().frames(&sides)?;
        frames.extend(of_axis.into_iter().filter(|named| !named.frame.is_empty()));
    }
    Ok(frames)
}

struct Row<'a> {
    side: &'a Candidate,
    is_floor: bool,
    is_on_front: bool,
}

impl Row<'_> {
    fn effective(&self) -> Option<&Effective> {
        self.side.effective.as_ref()
    }
}

fn rows(record: &Record) -> Vec<Row<'_>> {
    let front = pareto::front(&record.candidates);
    let mut rows = Vec::new();
    for (side, is_on_front) in record.candidates.iter().zip(front) {
        rows.push(Row {
            side,
            is_floor: false,
            is_on_front,
        });
    }
    if let Some(side) = &record.floor {
        rows.push(Row {
            side,
            is_floor: true,
            is_on_front: false,
        });
    }
    rows
}

fn variants(record: &Record) -> Result<Frame> {
    let rows = rows(record);
    let at_ctx = record.settings.at_ctx;
    let mut columns = Columns::of(&rows)
        .with("name", |row| row.side.name.clone())
        .with("label", |row| row.side.label.to_string())
        .with("group", |row| row.side.group.clone())
        .with("is_floor", |row| row.is_floor)
        .with("status", |row| row.side.status.name().to_string())
        .with("reason", |row| row.side.reason.clone())
        .with("ctk", |row| row.effective()?.ctk.clone())
        .with("ctv", |row| row.effective()?.ctv.clone())
        .with("memory_bytes", |row| row.side.memory_bytes())
        .with("weight_bytes", |row| Some(row.effective()?.weight_bytes))
        .with("bits_per_weight", |row| {
            Some(row.effective()?.bits_per_weight)
        })
        .with("kv_bytes", |row| {
            Some(row.effective()?.kv_bytes?.at(at_ctx))
        })
        .with("buffer_bytes", |row| row.effective()?.buffer_bytes)
        .with("pareto", |row| row.is_on_front);
    for figure in AxisName::all().flat_map(|name| name.axis().declared().figures) {
        columns = with_figure(columns, figure);
    }
    for (name, heading) in score_columns() {
        columns = columns.estimate(heading, |row| row.side.score(name));
    }
    columns
        .estimate("composite", |row| row.side.composite)
        .with("band", |row| Some(row.side.band?.name().to_string()))
        .estimate("prefill_tokens_per_s", |row| row.side.prefill_speed())
        .estimate("decode_tokens_per_s", |row| row.side.decode_speed())
        .with("vram_bytes", |row| row.effective()?.vram_bytes())
        .frame()
}

/// The axes that have a score, each with the name that a gate records for a limit on it.
pub fn score_columns() -> impl Iterator<Item = (AxisName, &'static str)> {
    AxisName::all().filter_map(|name| Some((name, name.axis().declared().score.as_ref()?.terms.id)))
}

fn with_figure<'a>(columns: Columns<'a, Row<'a>>, figure: &Figure) -> Columns<'a, Row<'a>> {
    let read = |row: &Row| row.side.figure(figure);
    match figure.kind {
        FigureKind::Estimate => columns.estimate(figure.name, read),
        FigureKind::Value => columns.with(figure.name, |row| Some(read(row)?.value)),
        FigureKind::Count => columns.with(figure.name, |row| Some(read(row)?.value as u64)),
    }
}
