//! The axis's plots, tables and frames.

use super::record::{Bin, Breakdown, Slice, WorstToken};
use crate::axis::sections::{Curve, CurvePlot, MEAN_KLD_LABEL, ending, side_columns, unit_rows};
use crate::axis::{DetailTable, Lineup, Named, NamedFrame, Results, Scope};
use crate::document::frame::Frame;
use crate::document::plot::{Lines, Plot, Tick};
use crate::document::{Cell, THREE_DIGITS};
use crate::wording::count;
use anyhow::Result;

const TAIL_PERCENTILES: [f64; 6] = [50.0, 90.0, 95.0, 99.0, 99.9, 100.0];
/// Where the maximum is drawn on the scale of percentiles, on which 100 lies at infinity.
const PERCENTILE_OF_MAXIMUM: f64 = 99.99;
const CONTEXT_CHARACTERS: usize = 70;

pub fn scope(scope: &Scope) -> Option<String> {
    let measured = scope
        .candidates
        .iter()
        .filter_map(|results| results.kld.ok());
    let furthest = measured.max_by_key(|kld| kld.chunks)?;
    let mut chunks = count(furthest.chunks, "chunk");
    if furthest.stopped_early {
        chunks += &format!(" (stopped early; {} planned)", furthest.chunks_planned);
    }
    let [first, last] = furthest.depth;
    Some(format!(
        "{} tokens in {chunks} of the {} corpus, at context depths {first} to {last}",
        furthest.tokens, scope.corpus_name?
    ))
}

pub fn plots(lineup: &Lineup) -> Vec<Plot> {
    let plots = [tail(lineup), by_confidence(lineup), by_depth(lineup)];
    plots.into_iter().flatten().collect()
}

fn logarithmic() -> Lines {
    Lines {
        log_y: true,
        ..Lines::default()
    }
}

/// Each further 9 in a percentile is one step to the right.
fn place_of_percentile(pct: f64) -> f64 {
    -(1.0 - pct.min(PERCENTILE_OF_MAXIMUM) / 100.0).log10()
}

fn tail(lineup: &Lineup) -> Option<Plot> {
    let tick = |pct: f64| {
        let label = if pct == 100.0 {
            "max".into()
        } else {
            pct.to_string()
        };
        Tick {
            value: place_of_percentile(pct),
            label,
        }
    };
    let plot = CurvePlot {
        name: "kld-tail",
        title: "The tail of KLD",
        x_label: "percentile of scored tokens",
        y_label: "KLD (nats, log scale)",
        how_to_read: "A steep climb on the right means that a few tokens take most of the damage.",
        axes: Lines {
            x_ticks: TAIL_PERCENTILES.map(tick).into(),
            ..logarithmic()
        },
    };
    lineup.curves(plot, |results| {
        let percentiles = results.kld.ok()?.percentiles.iter();
        let shown = percentiles.filter(|percentile| TAIL_PERCENTILES.contains(&percentile.pct));
        Some(
            shown
                .map(|percentile| (place_of_percentile(percentile.pct), percentile.estimate))
                .collect(),
        )
    })
}

fn breakdown_of(results: &Results) -> Option<&Breakdown> {
    results.kld.ok()?.breakdown.as_ref()
}

/// One point in the middle of each bin.
fn curve_of_bins(bins: &[Bin], x_scale: f64) -> Curve {
    bins.iter()
        .map(|bin| (x_scale * (bin.from + bin.to) / 2.0, bin.mean))
        .collect()
}

fn by_confidence(lineup: &Lineup) -> Option<Plot> {
    let plot = CurvePlot {
        name: "kld-confidence",
        title: "KLD by the reference's confidence",
        x_label: "probability of the reference's likeliest token (%)",
        y_label: MEAN_KLD_LABEL,
        how_to_read: "Damage on the right changes tokens that the reference was sure of.",
        axes: logarithmic(),
    };
    lineup.curves(plot, |results| {
        Some(curve_of_bins(&breakdown_of(results)?.by_confidence, 100.0))
    })
}

fn by_depth(lineup: &Lineup) -> Option<Plot> {
    let plot = CurvePlot {
        name: "kld-depth",
        title: "KLD by depth in the context",
        x_label: "position in the context (tokens)",
        y_label: MEAN_KLD_LABEL,
        how_to_read: "A rising line means that damage grows with the context; \
            nothing deeper was measured.",
        axes: logarithmic(),
    };
    lineup.curves(plot, |results| {
        Some(curve_of_bins(&breakdown_of(results)?.by_depth, 1.0))
    })
}

pub fn detail_tables(breakdown: &Breakdown) -> Vec<DetailTable> {
    let divisions = [
        ("file", &breakdown.by_file),
        ("category", &breakdown.by_category),
        ("part of a conversation", &breakdown.by_part),
    ];
    let mut tables = Vec::new();
    for (divided_by, slices) in divisions {
        if slices.len() > 1 {
            tables.push(table_of_slices(divided_by, slices));
        }
    }
    tables.push(table_of_worst_tokens(&breakdown.worst_tokens));
    tables
}

fn table_of_slices(divided_by: &str, slices: &[Slice]) -> DetailTable {
    let mut worst_first = Vec::from_iter(slices);
    worst_first.sort_by(|a, b| b.mean.value.total_cmp(&a.mean.value));
    let row = |slice: &Slice| {
        vec![
            Cell::from(&slice.name),
            Cell::count(slice.tokens),
            Cell::estimate(slice.mean, THREE_DIGITS),
        ]
    };
    DetailTable {
        title: format!("KLD by {divided_by}"),
        head: &["Where", "Tokens", "Mean KLD (95% interval)"],
        rows: worst_first.into_iter().map(row).collect(),
    }
}

fn table_of_worst_tokens(tokens: &[WorstToken]) -> DetailTable {
    let row = |token: &WorstToken| {
        vec![
            Cell::number(token.kld, THREE_DIGITS),
            Cell::quote(ending(&token.context, CONTEXT_CHARACTERS)),
            Cell::quote(&token.actual),
            Cell::quote(&token.reference_top),
            Cell::number(token.probability_reference_pct, THREE_DIGITS),
            Cell::number(token.probability_pct, THREE_DIGITS),
            Cell::quote(&token.candidate_top),
        ]
    };
    DetailTable {
        title: "the worst tokens".into(),
        head: &[
            "KLD",
            "Context",
            "What came next",
            "Reference's choice",
            "Its chance in\nthe reference %",
            "In the\ncandidate %",
            "Candidate's choice",
        ],
        rows: tokens.iter().map(row).collect(),
    }
}

pub fn frames(sides: &[Named]) -> Result<Vec<NamedFrame>> {
    Ok(vec![
        NamedFrame {
            name: "chunks",
            frame: frame_of_chunks(sides)?,
        },
        NamedFrame {
            name: "tokens",
            frame: frame_of_tokens(sides)?,
        },
    ])
}

fn frame_of_chunks(sides: &[Named]) -> Result<Frame> {
    let rows = unit_rows(sides, |results| Some(&results.kld.ok()?.per_chunk));
    side_columns(&rows)
        .with("chunk", |row| row.unit.chunk as u64)
        .with("tokens_hash", |row| row.unit.tokens_hash.clone())
        .with("tokens", |row| row.unit.tokens as u64)
        .with("kld", |row| row.unit.kld)
        .with("kld_max", |row| row.unit.max_kld)
        .with("nll", |row| row.unit.nll)
        .with("nll_reference", |row| row.unit.nll_reference)
        .with("same_top_pct", |row| row.unit.same_top_pct)
        .frame()
}

fn frame_of_tokens(sides: &[Named]) -> Result<Frame> {
    let rows = unit_rows(sides, |results| results.kld.ok()?.per_token.as_ref());
    side_columns(&rows)
        .with("chunk", |row| row.unit.chunk as u64)
        .with("position", |row| row.unit.position as u64)
        .with("token", |row| row.unit.token)
        .with("text", |row| row.unit.text.clone())
        .with("kld", |row| row.unit.kld)
        .with("log_prob", |row| row.unit.log_prob)
        .with("log_prob_reference", |row| row.unit.log_prob_reference)
        .with("confidence", |row| row.unit.confidence)
        .with("same_top", |row| row.unit.same_top)
        .frame()
}
