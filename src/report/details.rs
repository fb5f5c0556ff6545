//! Below the plots: each axis's tables, the logs of failed cells, and provenance.

use super::charts::representatives;
use super::ternary;
use crate::axis::{AnswerPairs, DetailTable};
use crate::backend::Effective;
use crate::document::{Block, Cell};
use crate::record::{Candidate, ModelIdentity, Record, TextIdentity};
use std::collections::BTreeSet;

const MOST_ROWS: usize = 40;
const MOST_PAIRS: usize = 20;
const MOST_LOGS: usize = 40;

pub fn blocks(record: &Record) -> Vec<Block> {
    let mut blocks: Vec<Block> = representatives(record)
        .into_iter()
        .flat_map(tables)
        .collect();
    blocks.extend(
        record
            .candidates
            .iter()
            .filter_map(folded_log)
            .take(MOST_LOGS),
    );
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Details".into()));
    }
    blocks.extend([
        Block::Heading("Provenance".into()),
        provenance(record),
        Block::Text("To reproduce it:".into()),
        Block::Code(record.provenance.command.clone()),
    ]);
    blocks
}

fn folded(candidate: &Candidate, title: &str, block: Block) -> Block {
    Block::Folded(format!("{}: {title}", candidate.name), vec![block])
}

fn folded_log(candidate: &Candidate) -> Option<Block> {
    let log = Block::Code(candidate.log.clone()?);
    Some(folded(candidate, "the end of its log", log))
}

fn tables(candidate: &Candidate) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some(table) = candidate.ternary.as_ref().and_then(ternary::layers) {
        blocks.push(folded(candidate, "each converted layer", table));
    }
    let of_axes = candidate
        .results
        .findings()
        .flat_map(|findings| findings.detail_tables());
    for DetailTable {
        mut title,
        head,
        mut rows,
    } in of_axes
    {
        if rows.len() > MOST_ROWS {
            title += &format!(" (the first {MOST_ROWS} of {})", rows.len());
            rows.truncate(MOST_ROWS);
        }
        if !rows.is_empty() {
            blocks.push(folded(candidate, &title, Block::table(head, rows)));
        }
    }
    let answers = candidate
        .results
        .findings()
        .flat_map(|findings| findings.answer_pairs());
    blocks.extend(answers.filter_map(|answers| folded_answers(candidate, answers)));
    blocks
}

fn folded_answers(candidate: &Candidate, answers: AnswerPairs) -> Option<Block> {
    let AnswerPairs { title, pairs } = answers;
    let shown = match pairs.len() {
        0 => return None,
        all @ ..=MOST_PAIRS => all.to_string(),
        all => format!("the first {MOST_PAIRS} of {all}"),
    };
    let blocks = pairs.into_iter().take(MOST_PAIRS).map(Block::SideBySide);
    Some(Block::Folded(
        format!("{}: {title} ({shown})", candidate.name),
        blocks.collect(),
    ))
}

fn provenance(record: &Record) -> Block {
    let provenance = &record.provenance;
    let reference = &record.reference;
    let reference_model = provenance
        .tested_model
        .is_some()
        .then(|| model_in_words(&provenance.model));
    let reference_spec = if reference.label.is_unknown() {
        reference.name.clone()
    } else {
        reference.label.to_string()
    };
    let variables = provenance
        .environment
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let made = format!(
        "{} by refract {}, protocol {}",
        provenance.created, provenance.refract, record.protocol
    );
    let facts = [
        ("Model", model_in_words(provenance.model_under_test())),
        ("The reference's model", reference_model.unwrap_or_default()),
        ("Reference", reference_spec),
        ("Corpus", text_in_words(&provenance.corpus)),
        ("Prompts", text_in_words(&provenance.prompts)),
        ("Settings", settings_in_words(record)),
        ("llama.cpp", over_all_sides(record, build_in_words)),
        ("Device", over_all_sides(record, device_in_words)),
        (
            "CPU features",
            over_all_sides(record, |side| side.cpu_features.join(" ")),
        ),
        ("Servers", servers_in_words(record)),
        ("Environment", variables.collect::<Vec<_>>().join(" ")),
        ("Made", made),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    Block::table(
        &["What", "Value"],
        known.map(|(name, value)| vec![Cell::from(name), Cell::from(value)]),
    )
}

fn model_in_words(model: &ModelIdentity) -> String {
    format!(
        "{}, {}, SHA-256 {}",
        model.name, model.architecture, model.sha256
    )
}

fn text_in_words(text: &Option<TextIdentity>) -> String {
    let Some(TextIdentity {
        name,
        sha256,
        tokens,
        ..
    }) = text
    else {
        return String::new();
    };
    match tokens {
        Some(tokens) => format!("{name}, {tokens} tokens, SHA-256 {sha256:.16}"),
        None => format!("{name}, SHA-256 {sha256:.16}"),
    }
}

fn settings_in_words(record: &Record) -> String {
    let settings = &record.settings;
    let mut method = settings.backend.driver().kld_method(settings.exact);
    if record.klds().any(|kld| kld.resolution.is_some()) {
        method = "llama-perplexity's";
    }
    format!(
        "context {}, seed {}, {} threads, {method} KLD",
        settings.ctx, settings.seed, settings.threads
    )
}

fn device_in_words(side: &Effective) -> String {
    match side.layers {
        Some(layers) => format!(
            "{} ({} of {layers} layers on the GPU)",
            side.device, side.gpu_layers
        ),
        None => side.device.clone(),
    }
}

fn servers_in_words(record: &Record) -> String {
    let in_words = |candidate: &Candidate| {
        let server = candidate.server.as_ref()?;
        let model = server.model.as_deref().unwrap_or("its own model");
        Some(format!(
            "{}: {} with {model}",
            candidate.name,
            server.engine.in_words()
        ))
    };
    Vec::from_iter(record.candidates.iter().filter_map(in_words)).join("; ")
}

fn build_in_words(side: &Effective) -> String {
    format!("{}, build {:.12}", side.build, side.build_sha256)
}

/// The different values that the reference and the candidates have.
fn over_all_sides(record: &Record, fact: fn(&Effective) -> String) -> String {
    let candidates = record
        .candidates
        .iter()
        .flat_map(|candidate| &candidate.effective);
    let values: BTreeSet<String> = record
        .reference
        .effective
        .iter()
        .chain(candidates)
        .map(fact)
        .collect();
    Vec::from_iter(values).join("; ")
}
