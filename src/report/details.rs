//! Below the plots: each axis's tables, the logs of failed cells, and provenance.

use super::footprint::Savings;
use super::summary::single;
use super::{cost, ternary};
use crate::axis::{AnswerPairs, DetailTable};
use crate::backend::Effective;
use crate::document::{Block, Cell};
use crate::pick::paste;
use crate::record::{Candidate, ModelIdentity, Provenance, Record, TextIdentity};
use crate::wording::capitalized;
use std::collections::BTreeSet;

const MOST_ROWS: usize = 40;
const MOST_PAIRS: usize = 20;
pub fn blocks(record: &Record, detailed: Vec<&Candidate>) -> Vec<Block> {
    let savings = Savings::of(record);
    let mut blocks = match &record.candidates[..] {
        [only] => tables(only),
        _ => Vec::from_iter(
            detailed
                .into_iter()
                .filter_map(|cell| about(record, cell, &savings)),
        ),
    };
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Details".into()));
    }
    blocks.extend([Block::Heading("Provenance".into()), provenance(record)]);
    blocks.extend(reproduction(&record.provenance));
    blocks
}

/// All about one of several. `None` if there is nothing.
fn about(record: &Record, candidate: &Candidate, savings: &Savings) -> Option<Block> {
    let mut blocks = Vec::new();
    if candidate.has_result() {
        blocks.push(Block::Text(format!(
            "It {}.",
            cost::with_saving(candidate, savings)
        )));
        blocks.extend(paste::in_short(record, candidate).map(Block::Code));
    }
    if candidate.has_result() || candidate.is_partial() {
        blocks.extend(single::figures(record, candidate));
    }
    blocks.extend(tables(candidate));
    (!blocks.is_empty()).then(|| Block::Details(candidate.name.clone(), blocks))
}

fn reproduction(provenance: &Provenance) -> Vec<Block> {
    let sources = &provenance.sources;
    let command = sources.command.as_ref().unwrap_or(&provenance.command);
    let mut blocks = vec![
        Block::Text("To reproduce it:".into()),
        Block::Code(command.clone()),
    ];
    if !sources.local_files.is_empty() {
        blocks.push(Block::Note(format!(
            "It reads files that are not in this report: {}.",
            sources.local_files.join(", ")
        )));
    }
    blocks
}

fn folded(title: &str, block: Block) -> Block {
    Block::Folded(capitalized(title), vec![block])
}

fn tables(candidate: &Candidate) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some(log) = &candidate.log {
        blocks.push(folded("the end of its log", Block::Code(log.clone())));
    }
    if let Some(table) = candidate.ternary.as_ref().and_then(ternary::layers) {
        blocks.push(folded("each converted layer", table));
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
            blocks.push(folded(&title, Block::table(head, rows)));
        }
    }
    let answers = candidate
        .results
        .findings()
        .flat_map(|findings| findings.answer_pairs());
    blocks.extend(answers.filter_map(folded_answers));
    blocks
}

fn folded_answers(answers: AnswerPairs) -> Option<Block> {
    let AnswerPairs { title, pairs } = answers;
    let shown = match pairs.len() {
        0 => return None,
        all @ ..=MOST_PAIRS => all.to_string(),
        all => format!("the first {MOST_PAIRS} of {all}"),
    };
    let blocks = pairs.into_iter().take(MOST_PAIRS).map(Block::SideBySide);
    Some(Block::Folded(
        format!("{} ({shown})", capitalized(&title)),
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
