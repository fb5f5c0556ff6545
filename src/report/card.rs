//! `card.md`: a run's results as a section of a model card.

use super::summary::{self, choices};
use super::{charts, standing};
use crate::document::{
    BYTES, Block, Cell, FIVE_DIGITS, ONE_DECIMAL, THREE_DIGITS, TWO_DECIMALS, markdown,
};
use crate::pick::paste;
use crate::record::{Candidate, Record};

const HEAD: [&str; 7] = [
    "Variant",
    "File",
    "Size",
    "Bits a weight",
    "Mean KLD (95% interval)",
    "Same top token (%)",
    "Perplexity",
];

/// `None` if no candidate has a result.
pub fn render(record: &Record) -> Option<String> {
    let closest_first = standing::closest_first(record);
    let closest = closest_first.first()?;

    let mut blocks = vec![
        Block::Heading("What compression costs".into()),
        table(record, &closest_first),
    ];
    blocks.extend(recommendation(record, closest));
    let mut sections = vec![markdown::blocks(&blocks)];
    sections.extend(
        charts::kld_against_size(record, &charts::chosen(record))
            .as_ref()
            .map(markdown::image),
    );
    sections.push(markdown::blocks(&[Block::Note(method(record))]));
    Some(sections.join("\n"))
}

fn table(record: &Record, candidates: &[&Candidate]) -> Block {
    let most_chunks = record.klds().map(|kld| kld.chunks).max();
    let tasks = candidates.iter().find_map(|cell| cell.tasks());
    let task_names = Vec::from_iter(
        tasks
            .iter()
            .flat_map(|found| &found.tasks)
            .map(|task| task.name.as_str()),
    );
    let row = |candidate: &&Candidate| {
        let mut cells = figures(record, candidate);
        // Perplexities on different text do not compare.
        let whole = candidate
            .kld()
            .filter(|kld| Some(kld.chunks) == most_chunks);
        cells.push(Cell::number(whole.map(|kld| kld.ppl.value), FIVE_DIGITS));
        cells.extend(
            task_names
                .iter()
                .map(|name| accuracy(candidate, name).unwrap_or_default()),
        );
        cells
    };
    Block::table(
        &[&HEAD[..], &task_names].concat(),
        candidates.iter().map(row),
    )
}

fn figures(record: &Record, candidate: &Candidate) -> Vec<Cell> {
    let effective = candidate.effective.as_ref();
    let file = effective
        .map(|side| paste::distinct_file_name(record, side))
        .unwrap_or_default();
    let bytes = effective.map(|side| side.file_bytes.unwrap_or(side.weight_bytes) as f64);
    let kld = candidate.kld();
    vec![
        Cell::from(if candidate.name == file {
            ""
        } else {
            &candidate.name
        }),
        Cell::from(file),
        Cell::number(bytes, BYTES),
        Cell::number(effective.map(|side| side.bits_per_weight), TWO_DECIMALS),
        Cell::estimate(candidate.mean_kld(), THREE_DIGITS),
        Cell::number(kld.map(|kld| kld.same_top_pct.value), ONE_DECIMAL),
    ]
}

fn accuracy(candidate: &Candidate, name: &str) -> Option<Cell> {
    let task = candidate
        .tasks()?
        .tasks
        .iter()
        .find(|task| task.name == name)?;
    let paired = &task.accuracy;
    let caveat = if task.reason.is_some() {
        ", uninformative"
    } else {
        ""
    };
    Some(Cell::from(format!(
        "{:.1}% (reference {:.1}%{caveat})",
        paired.accuracy_pct.value, paired.accuracy_reference_pct.value
    )))
}

/// Without commands, which name files that its readers lack.
fn recommendation(record: &Record, closest: &Candidate) -> Vec<Block> {
    let chosen = charts::chosen(record);
    let savings = super::footprint::Savings::of(record);
    let in_words = |cell: &Candidate| choices::in_words(record, cell, &savings);
    if chosen.is_empty() {
        return vec![Block::Text(format!(
            "Closest to the reference: {}",
            in_words(closest)
        ))];
    }
    vec![
        Block::Lead("Recommended, the safest first:".into()),
        Block::List(chosen.into_iter().map(in_words).collect()),
    ]
}

fn method(record: &Record) -> String {
    let mut line = summary::basis(record).unwrap_or_default();
    if let Some(kld) = record.klds().max_by_key(|kld| kld.chunks) {
        line += &format!(
            " The reference's perplexity is {}. {}",
            FIVE_DIGITS(kld.ppl_reference.value),
            super::yardstick::DEFINITION
        );
    }
    format!("{line} By refract {}.", record.provenance.refract)
}
