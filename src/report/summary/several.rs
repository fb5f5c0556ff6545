//! The summary of a run with several candidates: a row for each, the closest first.

use crate::axis::{AxisName, Column, kld};
use crate::backend::Effective;
use crate::document::{Block, Cell, Format, ONE_DECIMAL, TWO_DECIMALS, WHOLE};
use crate::record::{Candidate, Record, pairing};
use crate::report::cost;
use crate::report::standing::{self, Standing};
use crate::stats::Estimate;
use crate::wording::{count, significant, size};

const MIB: Format = |bytes| significant(bytes / 1_048_576.0, 2);

/// A candidate that has a result, or the floor.
struct Row<'a> {
    side: &'a Candidate,
    is_floor: bool,
    standing: Standing<'a>,
    /// The next closer one, if a paired test cannot tell the two apart.
    tied_with: Option<&'a Candidate>,
}

/// For variants among which size is no reason to choose.
pub fn conclusion(record: &Record) -> Vec<Block> {
    let closest_first = Vec::from_iter(ranked(record).iter().map(|row| row.side));
    if closest_first.is_empty() {
        let variants = count(record.candidates.len(), "variant");
        return vec![Block::Lead(format!("None of the {variants} has a result."))];
    }
    vec![Block::Lead(lead(record, &closest_first))]
}

pub fn figures(record: &Record) -> Vec<Block> {
    let mut rows = ranked(record);
    if rows.is_empty() {
        return Vec::new();
    }
    let closest_first: Vec<&Candidate> = rows.iter().map(|row| row.side).collect();
    let varying = Varying {
        weights: varies(&closest_first, |cell| {
            Some(cell.effective.as_ref()?.weight_bytes)
        }),
        chunks: varies(&closest_first, |cell| Some(cell.results.kld.ok()?.chunks)),
    };
    if let Some(side) = &record.floor {
        rows.push(Row {
            side,
            is_floor: true,
            standing: Standing::default(),
            tied_with: None,
        });
    }
    vec![
        table(&rows, varying, record.settings.at_ctx),
        Block::Note(key(record, closest_first[0], varying)),
    ]
}

fn ranked(record: &Record) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for (side, standing) in record.candidates.iter().zip(standing::of_all(record)) {
        if side.has_result() || side.is_partial() {
            rows.push(Row {
                side,
                is_floor: false,
                standing,
                tied_with: None,
            });
        }
    }
    rows.sort_by(|a, b| {
        let by_status = a.side.is_partial().cmp(&b.side.is_partial());
        let by_loss = by_status.then(a.side.loss().total_cmp(&b.side.loss()));
        by_loss.then(a.side.memory_bytes().cmp(&b.side.memory_bytes()))
    });
    for place in 1..rows.len() {
        let above = rows[place - 1].side;
        rows[place].tied_with =
            pairing::indistinguishable(rows[place].side, above).then_some(above);
    }
    rows
}

/// What gets columns only if the candidates differ in it.
#[derive(Clone, Copy)]
struct Varying {
    weights: bool,
    chunks: bool,
}

fn varies<T: PartialEq>(cells: &[&Candidate], value: fn(&Candidate) -> T) -> bool {
    cells.iter().any(|cell| value(cell) != value(cells[0]))
}

fn lead(record: &Record, shown: &[&Candidate]) -> String {
    let closest_first = &shown[..shown.partition_point(|cell| cell.is_ok())];
    if closest_first.is_empty() {
        return "No variant has a whole result; these are the axes that finished.".into();
    }
    if closest_first[0].loss() == f64::MAX {
        return format!(
            "Against {}, nothing that ran could show a difference.",
            record.reference.name
        );
    }
    let best = closest_first[0];
    let worst = closest_first[closest_first.len() - 1];
    if worst.loss() == 0.0 {
        return no_loss_found(record, closest_first);
    }
    let mut lead = format!(
        "Closest to the reference is {}, which {}.",
        best.name,
        cost::in_words(best)
    );
    if closest_first.len() > 1 {
        lead += &format!(
            " Furthest is {}, which {}.",
            worst.name,
            cost::in_words(worst)
        );
    }
    lead
}

/// Only equal logits are an exact match. Full marks on a few prompts or needles are much less.
fn no_loss_found(record: &Record, measured: &[&Candidate]) -> String {
    let reference = &record.reference.name;
    if measured
        .iter()
        .all(|cell| cell.results.has_the_references_logits())
    {
        return format!("Every variant that was measured matches {reference} exactly.");
    }
    if measured.iter().all(|cell| cell.mean_kld().is_some()) {
        return format!(
            "Against {reference}, no variant that was measured shows any KLD on the corpus."
        );
    }
    if measured.iter().all(|cell| cell.composite.is_none()) {
        return format!("Against {reference}, no variant that was measured flips an answer.");
    }
    let axes: Vec<&str> = record
        .settings
        .axes
        .iter()
        .map(|axis| axis.name())
        .collect();
    format!(
        "Against {reference}, every variant that was measured scores 100 on what ran ({}); KLD on \
         a corpus was not measured.",
        axes.join(", ")
    )
}

/// A table that is built column by column, so that a heading stands beside its cells.
struct TableBuilder<'a> {
    rows: &'a [Row<'a>],
    head: Vec<&'static str>,
    cells: Vec<Vec<Cell>>,
}

impl TableBuilder<'_> {
    fn add(&mut self, heading: &'static str, cell_of: impl Fn(&Row) -> Cell) {
        self.head.push(heading);
        for (row, cells) in self.rows.iter().zip(&mut self.cells) {
            cells.push(cell_of(row));
        }
    }

    fn add_estimate(
        &mut self,
        heading: &'static str,
        format: Format,
        read: impl Fn(&Candidate) -> Option<Estimate>,
    ) {
        self.add(heading, |row| {
            Cell::number(read(row.side).map(|estimate| estimate.value), format)
        });
    }

    fn add_declared(&mut self, column: &Column) {
        let read = |side: &Candidate| side.figure(&column.figure);
        if column.is_interval {
            self.add(column.heading, |row| {
                let ends = read(row.side).and_then(|estimate| estimate.ci95);
                Cell::interval(ends, column.format)
            });
        } else {
            self.add_estimate(column.heading, column.format, read);
        }
    }

    /// The floor is no variant that anyone would run, so its cell stays empty.
    fn add_for_candidates(
        &mut self,
        heading: &'static str,
        format: Format,
        read: impl Fn(&Candidate) -> Option<f64>,
    ) {
        self.add(heading, |row| {
            if row.is_floor {
                Cell::default()
            } else {
                Cell::number(read(row.side), format)
            }
        });
    }

    fn add_size(&mut self, heading: &'static str, bytes: impl Fn(&Effective) -> Option<u64>) {
        self.add_for_candidates(heading, MIB, |cell| {
            Some(bytes(cell.effective.as_ref()?)? as f64)
        });
    }
}

fn table(rows: &[Row], varying: Varying, at_ctx: usize) -> Block {
    let mut table = TableBuilder {
        rows,
        head: Vec::new(),
        cells: vec![Vec::new(); rows.len()],
    };
    table.add("Variant", |row| {
        if row.is_floor {
            Cell::from(&row.side.name)
        } else {
            Cell::subject(&row.side.name)
        }
    });
    table.add("", marks);
    table.add_size("Memory\nMiB", |effective| effective.memory_bytes);
    table.add_size("VRAM\nMiB", Effective::vram_bytes);
    for column in AxisName::all().flat_map(|name| name.axis().declared().columns) {
        table.add_declared(column);
    }
    if varying.weights {
        table.add_size("Weights\nMiB", |effective| Some(effective.weight_bytes));
        table.add_for_candidates("Bits/\nweight", TWO_DECIMALS, |cell| {
            Some(cell.effective.as_ref()?.bits_per_weight)
        });
    }
    table.add_size("KV\nMiB", |effective| Some(effective.kv_bytes?.at(at_ctx)));
    table.add_size("Buffers\nMiB", |effective| effective.buffer_bytes);
    table.add_estimate("Prefill\ntok/s", WHOLE, Candidate::prefill_speed);
    table.add_estimate("Decode\ntok/s", ONE_DECIMAL, Candidate::decode_speed);
    if varying.chunks {
        table.add_for_candidates("Chunks", WHOLE, |cell| {
            Some(cell.figure(&kld::CHUNK_COUNT)?.value)
        });
    }
    let name_of = |other: Option<&Candidate>| Cell::from(other.map_or("", |other| &other.name));
    table.add("Beaten by", |row| name_of(row.standing.beaten_by));
    table.add("Cannot be\ntold from", |row| name_of(row.tied_with));
    Block::table(&table.head, table.cells)
}

fn marks(row: &Row) -> Cell {
    if row.side.is_partial() {
        return Cell::from("!");
    }
    Cell::from(if row.standing.is_starred { "*" } else { "" })
}

fn key(record: &Record, first: &Candidate, varying: Varying) -> String {
    let mut key = format!(
        "* on the Pareto front, and surely closer than the next smaller star. \
         Memory is at {} tokens",
        record.settings.at_ctx
    );
    if let Some(effective) = &first.effective
        && !varying.weights
    {
        key += &format!(
            ", with {} of weights ({:.2} bits each)",
            size(effective.weight_bytes),
            effective.bits_per_weight
        );
    }
    if record.sides().any(Candidate::is_partial) {
        key += ". A row with ! failed in part, and is not ranked";
    }
    key + "."
}
