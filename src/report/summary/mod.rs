//! The conclusion and the main table.

pub mod choices;
mod several;
pub mod single;

use super::{MOST_REASONS, diagnosis, quantize, ternary, yardstick};
use crate::axis::{AxisName, Lineup, Scope};
use crate::document::Block;
use crate::record::{Candidate, Record, Verdict};

/// What to do, or else what was found. A verdict has said what to do already.
pub fn conclusion(record: &Record) -> Vec<Block> {
    let mut blocks = match (&record.candidates[..], &record.verdict) {
        (_, Some(Verdict::Pick(_))) => Vec::new(),
        ([only], _) => single::conclusion(record, only),
        (_, Some(Verdict::Gate(_))) => several::conclusion(record),
        (_, None) => choices::blocks(record).unwrap_or_else(|| several::conclusion(record)),
    };
    let of_command = quantize::conclusions(record);
    if record.verdict.is_some() || !of_command.is_empty() {
        blocks = blocks.into_iter().map(demoted).collect();
    }
    blocks.splice(..0, of_command);
    if !matches!(record.verdict, Some(Verdict::Pick(_))) {
        blocks.extend(choices::beaten(record).map(Block::Text));
    }
    blocks
}

fn demoted(block: Block) -> Block {
    match block {
        Block::Lead(text) => Block::Text(text),
        other => other,
    }
}

pub fn blocks(record: &Record) -> Vec<Block> {
    let mut blocks = conclusion(record);
    blocks.extend(diagnosis::findings(record).map(Block::Text));
    let has_kld = |cell: &Candidate| cell.mean_kld().or(cell.reverse_kld()).is_some();
    if record.candidates.iter().any(has_kld) {
        blocks.push(Block::Note(yardstick::explanation()));
    }
    blocks.extend(match &record.candidates[..] {
        [only] => single::figures(record, only),
        _ => several::figures(record),
    });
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
    blocks.extend(scope(record).map(Block::Note));
    blocks.extend(unmeasured(record).map(Block::Note));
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

/// The axes that could have run for these candidates, and did not.
fn unmeasured(record: &Record) -> Option<String> {
    let has_local = record
        .candidates
        .iter()
        .any(|cell| cell.effective.is_some());
    let is_open = |name: &AxisName| match name {
        AxisName::Task => true,
        local if local.axis().can_be_saved() => has_local,
        _ => record.candidates.iter().any(|cell| cell.server.is_some()),
    };
    let left_out = AxisName::all().filter(|name| is_open(name) && !record.settings.runs(*name));
    let in_words = Vec::from_iter(
        left_out.map(|name| format!("{} ({})", name.name(), name.axis().declared().subject)),
    );
    (!in_words.is_empty()).then(|| {
        format!(
            "Not measured: {}. score and sweep take them in --axes.",
            in_words.join(", ")
        )
    })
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
pub fn basis(record: &Record) -> Option<String> {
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
    let reference = &record.reference.name;
    Some(format!(
        "Measured on {models}, with {reference} as the reference: {}.",
        parts.join("; ")
    ))
}

fn scope(record: &Record) -> Option<String> {
    let mut note = basis(record)?;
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
