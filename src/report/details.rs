//! Below the plots: breakdowns, the worst tokens, where answers diverged, and provenance.

use crate::document::{Block, Cell, THREE_DIGITS, TWO_DECIMALS, WHOLE};
use crate::record::{Candidate, Effective, Record};
use crate::spec::settings::BackendKind;
use crate::wording::shortened;

const MOST_ROWS: usize = 40;

pub fn blocks(record: &Record) -> Vec<Block> {
    let logs = record
        .candidates
        .iter()
        .filter_map(|cell| {
            Some(Block::Folded(
                format!("{}: the end of its log", cell.name),
                vec![Block::Code(cell.log.clone()?)],
            ))
        })
        .take(MOST_ROWS);
    let mut blocks: Vec<Block> = super::charts::representatives(record)
        .into_iter()
        .flat_map(about)
        .chain(logs)
        .collect();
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

fn ending(text: &str, characters: usize) -> String {
    shortened(&text.chars().rev().collect::<String>(), characters)
        .chars()
        .rev()
        .collect()
}

fn about(candidate: &Candidate) -> Vec<Block> {
    let mut blocks = Vec::from_iter(
        candidate
            .ternary
            .as_ref()
            .and_then(super::ternary::layers)
            .map(|table| {
                Block::Folded(
                    format!("{}: each converted layer", candidate.name),
                    vec![table],
                )
            }),
    );
    let mut fold = |what: &str, head: &[&str], rows: Vec<Vec<Cell>>| {
        let part = if rows.len() > MOST_ROWS {
            format!(" (the first {MOST_ROWS} of {})", rows.len())
        } else {
            String::new()
        };
        blocks.extend((!rows.is_empty()).then(|| {
            Block::Folded(
                format!("{}: {what}{part}", candidate.name),
                vec![Block::table(head, rows.into_iter().take(MOST_ROWS))],
            )
        }));
    };
    if let Some(breakdown) = candidate.kld.ok().and_then(|kld| kld.breakdown.as_ref()) {
        for (what, slices) in [
            ("file", &breakdown.by_file),
            ("category", &breakdown.by_category),
            ("part of a conversation", &breakdown.by_part),
        ]
        .into_iter()
        .filter(|(_, slices)| slices.len() > 1)
        {
            let mut slices: Vec<_> = slices.iter().collect();
            slices.sort_by(|a, b| b.mean.value.total_cmp(&a.mean.value));
            fold(
                &format!("KLD by {what}"),
                &["Where", "Tokens", "Mean KLD (95% interval)"],
                slices
                    .iter()
                    .map(|slice| {
                        vec![
                            (&slice.name).into(),
                            Cell::count(slice.tokens),
                            Cell::estimate(slice.mean, THREE_DIGITS),
                        ]
                    })
                    .collect(),
            );
        }
        let rows = breakdown.worst_tokens.iter().map(|token| {
            vec![
                Cell::number(token.kld, THREE_DIGITS),
                Cell::quote(ending(&token.context, 70)),
                Cell::quote(&token.actual),
                Cell::quote(&token.reference_top),
                Cell::quote(&token.candidate_top),
            ]
        });
        fold(
            "the worst tokens",
            &[
                "KLD",
                "Context",
                "What came next",
                "Reference's choice",
                "Candidate's choice",
            ],
            rows.collect(),
        );
    }
    if let Some(trajectory) = candidate.trajectory.ok() {
        let mut diverged: Vec<_> = trajectory
            .per_prompt
            .iter()
            .filter_map(|prompt| Some((prompt, prompt.divergence.as_ref()?)))
            .collect();
        diverged.sort_by_key(|(_, divergence)| divergence.step);
        let rows = diverged.into_iter().map(|(prompt, found)| {
            vec![
                shortened(&prompt.prompt, 60).into(),
                Cell::count(found.step + 1),
                Cell::quote(ending(&prompt.agreed_text, 50)),
                Cell::quote(&found.reference_token),
                Cell::quote(&found.candidate_token),
            ]
        });
        fold(
            "where answers diverged",
            &["Prompt", "At token", "Both wrote", "Reference", "Candidate"],
            rows.collect(),
        );
    }
    if let Some(needle) = candidate.needle.ran() {
        let rows = needle.cells.iter().flat_map(|cell| {
            cell.trials.iter().map(|trial| {
                let outcome = serde_json::json!(trial.outcome)
                    .as_str()
                    .unwrap_or("")
                    .replace('_', " ");
                vec![
                    Cell::count(cell.length),
                    Cell::number(cell.depth_pct, WHOLE),
                    (&trial.code).into(),
                    Cell::quote(shortened(&trial.answer, 60)),
                    outcome.into(),
                    Cell::number(trial.log_prob, TWO_DECIMALS),
                    Cell::number(trial.reference_log_prob, TWO_DECIMALS),
                ]
            })
        });
        fold(
            "needle trials",
            &[
                "Tokens",
                "Depth %",
                "Needle",
                "Answer",
                "Outcome",
                "Log-probability",
                "Reference's",
            ],
            rows.collect(),
        );
    }
    blocks
}

fn provenance(record: &Record) -> Block {
    let (provenance, settings) = (&record.provenance, &record.settings);
    let sides = || {
        record.reference.effective.iter().chain(
            record
                .candidates
                .iter()
                .flat_map(|candidate| &candidate.effective),
        )
    };
    let distinct = |fact: fn(&Effective) -> String| {
        Vec::from_iter(sides().map(fact).collect::<std::collections::BTreeSet<_>>()).join("; ")
    };
    let text = |text: &Option<crate::record::TextIdentity>| {
        text.as_ref().map_or(String::new(), |text| {
            let tokens = text
                .tokens
                .map_or(String::new(), |tokens| format!(", {tokens} tokens"));
            format!("{}{tokens}, SHA-256 {:.16}", text.name, text.sha256)
        })
    };
    let method = if settings.backend == BackendKind::Llamacpp {
        "llama-perplexity's"
    } else if settings.exact {
        "exact"
    } else {
        "sketched"
    };
    let described = |model: &crate::record::ModelIdentity| {
        format!(
            "{}, {}, SHA-256 {}",
            model.name, model.architecture, model.sha256
        )
    };
    let facts = [
        ("Model", described(provenance.subject())),
        (
            "The reference's model",
            provenance
                .tested_model
                .as_ref()
                .map_or(String::new(), |_| described(&provenance.model)),
        ),
        (
            "Reference",
            if record.reference.label.is_empty() {
                record.reference.name.clone()
            } else {
                record.reference.label.clone()
            },
        ),
        ("Corpus", text(&provenance.corpus)),
        ("Prompts", text(&provenance.prompts)),
        (
            "Settings",
            format!(
                "context {}, seed {}, {} threads, {method} KLD",
                settings.ctx, settings.seed, settings.threads
            ),
        ),
        (
            "llama.cpp",
            distinct(|effective| {
                format!("{}, build {:.12}", effective.build, effective.build_sha256)
            }),
        ),
        ("Device", distinct(|effective| effective.device.clone())),
        (
            "CPU features",
            distinct(|effective| effective.cpu_features.join(" ")),
        ),
        (
            "Environment",
            provenance
                .environment
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" "),
        ),
        (
            "Made",
            format!(
                "{} by refract {}, protocol {}",
                provenance.created, provenance.refract, record.protocol
            ),
        ),
    ];
    Block::table(
        &["What", "Value"],
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| vec![name.into(), value.into()]),
    )
}
