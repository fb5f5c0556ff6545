//! The conclusion and the main table.

use super::MOST_REASONS;
use crate::document::frame::Frame;
use crate::document::{
    BYTES, Block, Cell, FIVE_DIGITS, Format, ONE_DECIMAL, THREE_DIGITS, TWO_DECIMALS, TWO_DIGITS,
    WHOLE, interval,
};
use crate::record::{Candidate, ComparedOn, Kld, Record, pairing};
use crate::wording::{count, significant, size};

const MIB: Format = |bytes| significant(bytes / 1_048_576.0, 2);

pub fn blocks(record: &Record, variants: &Frame) -> Vec<Block> {
    let mut blocks = match &record.candidates[..] {
        [only] => single(record, only, variants),
        _ => several(record, variants),
    };
    blocks.extend(
        record
            .candidates
            .iter()
            .filter_map(|candidate| candidate.ternary.as_ref())
            .take(1)
            .map(super::ternary::headline),
    );
    let unfit = record
        .candidates
        .iter()
        .filter(|candidate| !candidate.is_ok() && record.candidates.len() > 1);
    let mut reasons: Vec<String> = unfit
        .map(|cell| {
            format!(
                "{} ({}): {}",
                cell.name,
                cell.status.name(),
                cell.reason.as_deref().unwrap_or("")
            )
        })
        .collect();
    if reasons.len() > MOST_REASONS {
        let more = reasons.drain(MOST_REASONS..).count();
        reasons.push(format!(
            "and {more} more, each with its reason in the record"
        ));
    }
    blocks.extend(Block::titled_list("Without a result", reasons));
    blocks.extend(super::diagnosis::findings(record).map(Block::Text));
    blocks.extend(scope(record).map(Block::Note));
    blocks
}

fn kld_in_words(kld: &Kld) -> String {
    let ends = kld
        .mean
        .ci95
        .filter(|[low, high]| low < high)
        .map(|ends| format!(" (95% interval {})", interval(ends, THREE_DIGITS)));
    let multiple = kld
        .floor_multiple
        .filter(|_| kld.mean.value > 0.0)
        .map(|multiple| format!(", {} times the floor", TWO_DIGITS(multiple.value)));
    format!(
        "a mean KLD of {}{}{}",
        THREE_DIGITS(kld.mean.value),
        ends.unwrap_or_default(),
        multiple.unwrap_or_default()
    )
}

fn single(record: &Record, candidate: &Candidate, variants: &Frame) -> Vec<Block> {
    let against = format!("Against {}, {}", record.reference.name, candidate.name);
    let lead = match (candidate.kld.ok(), candidate.composite, &candidate.reason) {
        (_, _, Some(reason)) => {
            return vec![
                Block::Lead(format!(
                    "{} has no result ({}).",
                    candidate.name,
                    candidate.status.name()
                )),
                Block::Code(reason.clone()),
            ];
        }
        (Some(kld), ..) => format!("{against} has {}.", kld_in_words(kld)),
        (_, Some(composite), _) => format!(
            "{against} scores {} of 100; KLD on a corpus was not measured.",
            ONE_DECIMAL(composite.value)
        ),
        _ => format!("{against} has no score on any axis."),
    };
    let figures: [(&str, &str, Format); 16] = [
        ("Mean KLD (nats)", "kld", THREE_DIGITS),
        ("  median", "kld_median", THREE_DIGITS),
        ("  p99", "kld_p99", THREE_DIGITS),
        ("  maximum", "kld_max", THREE_DIGITS),
        ("Perplexity", "ppl", FIVE_DIGITS),
        ("  over the reference's", "ppl_ratio", FIVE_DIGITS),
        ("Same top token (%)", "same_top_pct", TWO_DECIMALS),
        ("RMS delta p (%)", "rms_dp_pct", THREE_DIGITS),
        ("Trajectory score", "trajectory_score", ONE_DECIMAL),
        (
            "  answers that match in full (%)",
            "full_match_pct",
            ONE_DECIMAL,
        ),
        ("  decode-path KLD (nats)", "decode_kld", THREE_DIGITS),
        ("Needle score", "needle_score", ONE_DECIMAL),
        ("Perturbation score", "perturbation_score", ONE_DECIMAL),
        ("Composite", "composite", ONE_DECIMAL),
        ("Prefill (tokens/s)", "prefill_tokens_per_s", THREE_DIGITS),
        ("Decode (tokens/s)", "decode_tokens_per_s", THREE_DIGITS),
    ];
    let rows = figures
        .into_iter()
        .filter_map(|(name, column, format)| {
            let estimate = variants.estimate(column, 0)?;
            let name = candidate
                .band
                .filter(|_| column == "composite")
                .map_or(name.into(), |band| format!("{name}: {}", band.name()));
            // The floor runs on fewer chunks, so its perplexity would only mislead.
            let floor = variants
                .rows()
                .nth(1)
                .filter(|_| column != "ppl")
                .and_then(|row| variants.number(column, row));
            Some(vec![
                name.into(),
                Cell::number(estimate.value, format),
                Cell::interval(estimate.ci95, format),
                Cell::number(floor, format),
            ])
        })
        .collect::<Vec<_>>();
    let mut blocks = vec![Block::Lead(lead)];
    blocks.extend(
        (!rows.is_empty())
            .then(|| Block::table(&["Figure", "Value", "95% interval", "Floor"], rows)),
    );
    if let Some(needle) = candidate.needle.ran() {
        let change = needle.log_prob_change.map(|change| {
            format!(
                "; the right answer's log-probability changes by {} nats",
                crate::document::with_interval(change, TWO_DECIMALS)
            )
        });
        blocks.push(Block::Text(format!(
            "Needles found: {:.0}%, against the reference's {:.0}%{}.",
            needle.accuracy_pct.value,
            needle.reference_accuracy_pct.value,
            change.unwrap_or_default()
        )));
    }
    if let Some(memory) = candidate.memory_bytes() {
        let part = |column, name| {
            variants
                .number(column, 0)
                .map(|bytes| format!("{name} {}", BYTES(bytes)))
        };
        let parts: Vec<_> = [
            part("weight_bytes", "weights"),
            part("kv_bytes", "KV cache"),
            part("buffer_bytes", "buffers"),
        ]
        .into_iter()
        .flatten()
        .collect();
        let theirs = record
            .reference
            .effective
            .as_ref()
            .and_then(|effective| effective.memory_bytes)
            .map(|bytes| format!(", against the reference's {}", size(bytes)));
        blocks.push(Block::Text(match candidate.pager {
            Some(counts) => format!(
                "Within its RAM budget of {}, the pager read {}.",
                size(memory),
                size(counts.bytes_read)
            ),
            None => format!(
                "Memory at {} tokens: {} ({}){}.",
                record.settings.at_ctx,
                size(memory),
                parts.join(", "),
                theirs.unwrap_or_default()
            ),
        }));
    }
    blocks
}

/// Only equal logits are an exact match. Full marks on a few prompts or needles are much less.
fn no_loss_found(record: &Record) -> String {
    let reference = &record.reference.name;
    let measured = || record.candidates.iter().filter(|cell| cell.has_result());
    if measured().all(Candidate::has_the_references_logits) {
        return format!("Every variant that was measured matches {reference} exactly.");
    }
    if measured().all(|cell| cell.mean_kld().is_some()) {
        return format!(
            "Against {reference}, no variant that was measured shows any KLD on the corpus."
        );
    }
    let axes: Vec<&str> = record
        .settings
        .axes
        .iter()
        .map(|axis| axis.name())
        .collect();
    format!(
        "Against {reference}, every variant that was measured scores 100 on what ran ({}); KLD on a corpus was not measured.",
        axes.join(", ")
    )
}

fn several(record: &Record, variants: &Frame) -> Vec<Block> {
    let cells = &record.candidates;
    let mut order: Vec<usize> = (0..cells.len())
        .filter(|&row| cells[row].has_result())
        .collect();
    order.sort_by(|&a, &b| {
        cells[a]
            .loss()
            .total_cmp(&cells[b].loss())
            .then(cells[a].memory_bytes().cmp(&cells[b].memory_bytes()))
    });
    let lead = match order
        .iter()
        .find(|&&row| cells[row].loss() != 0.0)
        .zip(order.last())
        .map(|(&best, &worst)| [&cells[best], &cells[worst]])
    {
        _ if order.is_empty() => {
            return vec![Block::Lead(format!(
                "None of the {} has a result.",
                count(cells.len(), "variant")
            ))];
        }
        None => no_loss_found(record),
        Some(ends) => {
            let [best, worst] = ends.map(|cell| {
                let figure = cell.mean_kld().map_or(
                    cell.composite.map(|composite| ONE_DECIMAL(composite.value)),
                    |kld| Some(THREE_DIGITS(kld.value)),
                );
                format!(
                    "{} for {}{}",
                    figure.unwrap_or("not measured".into()),
                    cell.name,
                    cell.memory_bytes()
                        .map_or(String::new(), |bytes| format!(" ({})", size(bytes)))
                )
            });
            let figure = if ends[0].mean_kld().is_some() {
                "mean KLD"
            } else {
                "the composite score"
            };
            format!(
                "Against {}, {figure} {}.",
                record.reference.name,
                if best == worst {
                    format!("is {best}")
                } else {
                    format!("runs from {best} to {worst}")
                }
            )
        }
    };
    let is_tied = |place: usize| {
        (1..order.len()).contains(&place)
            && pairing::indistinguishable(&cells[order[place]], &cells[order[place - 1]])
    };
    let differ = |column| {
        order
            .iter()
            .any(|&row| variants.number(column, row) != variants.number(column, order[0]))
    };
    let (stopped, mixed_weights) = (differ("chunks"), differ("weight_bytes"));
    let rows = order
        .iter()
        .copied()
        .chain(variants.rows().skip(cells.len()))
        .enumerate()
        .map(|(place, row)| {
            let number = |column, format| Cell::number(variants.number(column, row), format);
            let only = |shown: bool, column, format| {
                if shown && row < cells.len() {
                    number(column, format)
                } else {
                    Cell::default()
                }
            };
            let marks = format!(
                "{}{}",
                if variants.flag("pareto", row) {
                    "*"
                } else {
                    ""
                },
                if is_tied(place) { "=" } else { "" }
            );
            vec![
                variants.text("name", row).unwrap_or("").into(),
                marks.into(),
                only(true, "memory_bytes", MIB),
                number("kld", THREE_DIGITS),
                Cell::interval(
                    variants.estimate("kld", row).and_then(|kld| kld.ci95),
                    TWO_DIGITS,
                ),
                number("floor_multiple", TWO_DIGITS),
                number("kld_p99", TWO_DIGITS),
                number("kld_max", TWO_DIGITS),
                number("same_top_pct", ONE_DECIMAL),
                number("trajectory_score", ONE_DECIMAL),
                number("needle_score", WHOLE),
                number("perturbation_score", WHOLE),
                only(mixed_weights, "weight_bytes", MIB),
                only(mixed_weights, "bits_per_weight", TWO_DECIMALS),
                only(true, "kv_bytes", MIB),
                only(true, "buffer_bytes", MIB),
                number("prefill_tokens_per_s", WHOLE),
                number("decode_tokens_per_s", ONE_DECIMAL),
                only(stopped, "chunks", WHOLE),
            ]
        });
    let head = [
        "Variant",
        "",
        "Memory\nMiB",
        "Mean\nKLD",
        "95%\ninterval",
        "Times\nfloor",
        "p99\nKLD",
        "Max\nKLD",
        "Same\ntop %",
        "Trajectory\nscore",
        "Needle\nscore",
        "Perturbation\nscore",
        "Weights\nMiB",
        "Bits/\nweight",
        "KV\nMiB",
        "Buffers\nMiB",
        "Prefill\ntok/s",
        "Decode\ntok/s",
        "Chunks",
    ];
    let weights = cells[order[0]]
        .effective
        .as_ref()
        .filter(|_| !mixed_weights)
        .map(|effective| {
            format!(
                ", with {} of weights ({:.2} bits each)",
                size(effective.weight_bytes),
                effective.bits_per_weight
            )
        });
    let key = format!(
        "* on the Pareto front; = a paired test cannot tell it from the row above. Memory is at {} tokens{}.",
        record.settings.at_ctx,
        weights.unwrap_or_default()
    );
    vec![
        Block::Lead(lead),
        Block::table(&head, rows),
        Block::Note(key),
    ]
}

/// What the figures rest on, and so where they stop being known.
fn scope(record: &Record) -> Option<String> {
    let (provenance, mut parts) = (&record.provenance, Vec::new());
    if let Some((kld, corpus)) = record
        .candidates
        .iter()
        .filter_map(|candidate| candidate.kld.ok())
        .max_by_key(|kld| kld.chunks)
        .zip(provenance.corpus.as_ref())
    {
        let early = if kld.stopped_early {
            format!(" (stopped early; {} planned)", kld.chunks_planned)
        } else {
            String::new()
        };
        parts.push(format!(
            "{} tokens in {}{early} of the {} corpus, at context depths {} to {}",
            kld.tokens,
            count(kld.chunks, "chunk"),
            corpus.name,
            kld.depth[0],
            kld.depth[1]
        ));
    }
    if let Some(trajectory) = record
        .candidates
        .iter()
        .find_map(|candidate| candidate.trajectory.ok())
    {
        let on = if trajectory.compared_on == ComparedOn::Tokens {
            ""
        } else {
            ", compared on re-tokenized text"
        };
        parts.push(format!(
            "{} with answers of up to {} tokens{on}",
            count(trajectory.per_prompt.len(), "prompt"),
            record.settings.n_predict
        ));
    }
    if let Some(needle) = record
        .candidates
        .iter()
        .find_map(|candidate| candidate.needle.ran())
    {
        parts.push(format!(
            "needles in up to {} tokens",
            needle.cells.iter().map(|cell| cell.length).max()?
        ));
    }
    let floor = if record.floor.is_some() {
        " The floor is the reference against itself in another batch shape: drift of that size is only rounding."
    } else {
        ""
    };
    let models = match &provenance.tested_model {
        Some(tested) => format!(
            "{}, against a reference from {}",
            tested.name, provenance.model.name
        ),
        None => provenance.model.name.clone(),
    };
    (!parts.is_empty()).then(|| format!("Measured on {models}: {}.{floor}", parts.join("; ")))
}
