//! The conclusion and the main table.

mod several;
mod single;

use super::{MOST_REASONS, diagnosis, quantize, ternary};
use crate::axis::{AxisName, Lineup, Scope};
use crate::document::Block;
use crate::record::{Candidate, Record};

pub fn blocks(record: &Record) -> Vec<Block> {
    let mut blocks = match &record.candidates[..] {
        [only] => single::blocks(record, only),
        _ => several::blocks(record),
    };
    lead_with(quantize::conclusions(record), &mut blocks);
    blocks.extend(of_axes(record));
    blocks.extend(record.first_ternary().map(ternary::headline));
    if record.candidates.len() > 1 {
        let title = if record.candidates.iter().any(Candidate::is_partial) {
            "Without a whole result"
        } else {
            "Without a result"
        };
        blocks.extend(Block::titled_list(title, reasons(record)));
    }
    blocks.extend(diagnosis::findings(record).map(Block::Text));
    blocks.extend(scope(record).map(Block::Note));
    blocks.extend(record.quantize.iter().flat_map(quantize::details));
    blocks
}

fn of_axes(record: &Record) -> Vec<Block> {
    let lineup = Lineup {
        candidates: record
            .candidates
            .iter()
            .map(Candidate::named_results)
            .collect(),
        floor: record.floor.as_ref().map(Candidate::named_results),
        caption_end: "",
    };
    AxisName::all()
        .flat_map(|name| name.axis().summary(&lineup))
        .collect()
}

/// With the axes that it failed on, if it finished others.
fn status_in_words(cell: &Candidate) -> String {
    let status = cell.status.name();
    let failed: Vec<&str> = cell.results.failed_axes().map(AxisName::name).collect();
    if cell.is_partial() && !failed.is_empty() {
        format!("{status} on {}", failed.join(", "))
    } else {
        status.into()
    }
}

/// Puts a command's own conclusions, if it has any, in place of the general one.
fn lead_with(conclusions: Vec<Block>, blocks: &mut Vec<Block>) {
    if !conclusions.is_empty() {
        blocks.retain(|block| !matches!(block, Block::Lead(_)));
        blocks.splice(..0, conclusions);
    }
}

fn reasons(record: &Record) -> Vec<String> {
    let mut reasons = Vec::new();
    for cell in record.candidates.iter().filter(|cell| !cell.is_ok()) {
        reasons.push(format!(
            "{} ({}): {}",
            cell.name,
            status_in_words(cell),
            cell.reason_or_nothing()
        ));
    }
    if reasons.len() > MOST_REASONS {
        let more = reasons.drain(MOST_REASONS..).count();
        reasons.push(format!(
            "and {more} more, each with its reason in the record"
        ));
    }
    reasons
}

/// What the figures rest on, and so where they stop being known.
fn scope(record: &Record) -> Option<String> {
    let provenance = &record.provenance;
    let scope = Scope {
        candidates: record.results(),
        corpus_name: provenance
            .corpus
            .as_ref()
            .map(|corpus| corpus.name.as_str()),
        n_predict: record.settings.n_predict,
    };
    let parts: Vec<String> = AxisName::all()
        .filter_map(|name| name.axis().scope(&scope))
        .collect();
    if parts.is_empty() {
        return None;
    }
    let models = match &provenance.tested_model {
        Some(tested) => format!(
            "{}, against a reference from {}",
            tested.name, provenance.model.name
        ),
        None => provenance.model.name.clone(),
    };
    let mut note = format!("Measured on {models}: {}.", parts.join("; "));
    if let Some(floor) = &record.floor {
        note += " The floor is the reference against itself in another batch shape: ";
        note += if floor.results.doubts_as_floor().is_empty() {
            "drift of that size is only rounding."
        } else {
            "here it is too high to be only rounding."
        };
    }
    Some(note)
}
