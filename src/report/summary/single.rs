//! The summary of a run with one candidate: a row for each figure.

use crate::axis::AxisName;
use crate::backend::{DeviceMemory, Effective};
use crate::document::{Block, Cell, Format, ONE_DECIMAL, THREE_DIGITS};
use crate::pick::paste;
use crate::record::{Candidate, Record};
use crate::report::cost;
use crate::report::footprint::Savings;
use crate::stats::Estimate;
use crate::wording::size;

pub fn figures(record: &Record, candidate: &Candidate) -> Vec<Block> {
    let mut blocks = Vec::new();
    if !candidate.is_ok() && !candidate.is_partial() {
        return blocks;
    }
    let rows = rows(candidate, record.floor.as_ref());
    if !rows.is_empty() {
        blocks.push(Block::table(
            &["Figure", "Value", "95% interval", "Floor"],
            rows,
        ));
    }
    let remarks = candidate
        .results
        .findings()
        .filter_map(|findings| findings.remark());
    blocks.extend(remarks.map(Block::Text));
    blocks.extend(memory(record, candidate).map(Block::Text));
    blocks
}

pub(super) fn conclusion(record: &Record, candidate: &Candidate) -> Vec<Block> {
    if candidate.is_ok() {
        let cost = cost::with_saving(candidate, &Savings::of(record));
        let mut blocks = vec![Block::Lead(format!("{} {cost}.", candidate.name))];
        if record.verdict.is_none() {
            blocks.extend(next_steps(record, candidate));
        }
        return blocks;
    }
    let name = &candidate.name;
    let status = super::status_in_words(candidate);
    let lead = if candidate.is_partial() {
        format!("{name} has only a part of its result ({status}).")
    } else {
        format!("{name} has no result ({status}).")
    };
    let reason = candidate.reason_or_nothing();
    vec![Block::Lead(lead), Block::Code(reason.into())]
}

fn next_steps(record: &Record, candidate: &Candidate) -> Vec<Block> {
    if candidate.server.is_some() {
        let advice = "To hold the server to that, run the same with `refract gate` and a limit, \
                      such as --max-reverse-kld or --min-same-top.";
        return vec![Block::Text(advice.into())];
    }
    let Some(settings) = paste::in_short(record, candidate) else {
        return Vec::new();
    };
    let others = if candidate.ternary.is_some() {
        "A stock quant may be smaller and closer, so score quant=q4_k_m too."
    } else {
        "`refract sweep` compares it with others."
    };
    vec![
        Block::Text(format!(
            "If you can accept that, give llama.cpp what is below. {others}"
        )),
        Block::Code(settings),
    ]
}

fn rows(candidate: &Candidate, floor: Option<&Candidate>) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for declared in AxisName::all().flat_map(|name| name.axis().declared().rows) {
        let floor = if declared.shows_floor { floor } else { None };
        let read = |side: &Candidate| side.figure(&declared.figure);
        rows.extend(row(
            declared.heading,
            read,
            declared.format,
            candidate,
            floor,
        ));
    }
    rows.extend(row(
        "Composite",
        |side| side.composite,
        ONE_DECIMAL,
        candidate,
        floor,
    ));
    rows.extend(row(
        "Prefill (tokens/s)",
        Candidate::prefill_speed,
        THREE_DIGITS,
        candidate,
        floor,
    ));
    rows.extend(row(
        "Decode (tokens/s)",
        Candidate::decode_speed,
        THREE_DIGITS,
        candidate,
        floor,
    ));
    rows
}

/// `None` if the candidate lacks the figure.
fn row(
    heading: &str,
    read: impl Fn(&Candidate) -> Option<Estimate>,
    format: Format,
    candidate: &Candidate,
    floor: Option<&Candidate>,
) -> Option<Vec<Cell>> {
    let estimate = read(candidate)?;
    let of_floor = floor.and_then(read).map(|estimate| estimate.value);
    Some(vec![
        Cell::from(heading),
        Cell::number(estimate.value, format),
        Cell::interval(estimate.ci95, format),
        Cell::number(of_floor, format),
    ])
}

fn memory(record: &Record, candidate: &Candidate) -> Option<String> {
    let effective = candidate.effective.as_ref()?;
    let total = size(effective.memory_bytes?);
    if let Some(counts) = candidate.pager {
        return Some(format!(
            "Within its RAM budget of {total}, the pager read {}.",
            size(counts.bytes_read)
        ));
    }
    let at_ctx = record.settings.at_ctx;
    let mut sentence = format!("Memory at {at_ctx} tokens: {total}");
    sentence += &match effective.memory.as_slice() {
        [] => format!(" ({})", undivided_parts(effective, at_ctx)),
        [host] => format!(" ({})", parts_on(host)),
        devices => {
            let shares: Vec<String> = devices.iter().map(share_of).collect();
            format!(", of which {}", shares.join(" and "))
        }
    };
    let reference = record.reference.effective.as_ref();
    // A reference file gives its memory at the context of another run.
    if record.provenance.reference_file_sha256.is_none()
        && let Some(bytes) = reference.and_then(|reference| reference.memory_bytes)
    {
        sentence += &format!(", against the reference's {}", size(bytes));
    }
    Some(sentence + ".")
}

fn share_of(memory: &DeviceMemory) -> String {
    let article = if memory.is_host() { "the " } else { "" };
    let total = size(memory.total_bytes);
    format!(
        "{total} on {article}{} ({})",
        memory.device,
        parts_on(memory)
    )
}

fn parts_on(memory: &DeviceMemory) -> String {
    in_parts([
        ("weights", memory.weight_bytes),
        ("KV cache", memory.kv_bytes),
        ("buffers", memory.buffer_bytes),
        ("the server", memory.program_bytes),
    ])
}

/// For a record that has no sizes for each device.
fn undivided_parts(effective: &Effective, at_ctx: usize) -> String {
    in_parts([
        ("weights", effective.weight_bytes),
        ("KV cache", effective.kv_bytes.map_or(0, |kv| kv.at(at_ctx))),
        ("buffers", effective.buffer_bytes.unwrap_or(0)),
    ])
}

/// Names the parts that are not empty.
fn in_parts<const N: usize>(parts: [(&str, u64); N]) -> String {
    let present = parts.iter().filter(|(_, bytes)| *bytes > 0);
    let named = present.map(|(name, bytes)| format!("{name} {}", size(*bytes)));
    named.collect::<Vec<_>>().join(", ")
}
