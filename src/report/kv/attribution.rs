//! Which layers of a cache need more bits.

use super::scope::side_name;
use crate::axis::MEAN_KLD_LABEL;
use crate::document::plot::{Body, Lines, Plot, Series};
use crate::document::{Block, Cell, ONE_DECIMAL, THREE_DIGITS, with_interval};
use crate::kv_state::attribution::Attribution;
use crate::model::Side;
use crate::wording::count;

/// The table stops after this many rows. The plot and the JSON have all.
const MOST_RANKED: usize = 12;

/// The part of a diff's report that `--attribute` adds.
pub fn blocks(attribution: &Attribution, is_mla: bool) -> Vec<Block> {
    let note = format!(
        "The costliest of {}, each rounded alone in an f16 cache, on {}. All at once, simulated: \
         {}; the real cache: {}.",
        attribution.layers.len(),
        count(attribution.chunks, "chunk"),
        with_interval(attribution.all_layers, THREE_DIGITS),
        with_interval(attribution.real, THREE_DIGITS)
    );
    vec![
        Block::Heading("Which layers need more bits (simulated)".into()),
        table(attribution, is_mla),
        Block::Note(note),
        Block::Plot(plot(attribution, is_mla)),
    ]
}

fn table(attribution: &Attribution, is_mla: bool) -> Block {
    let head = [
        "Layer",
        "Side",
        "Simulated mean KLD\n(95% interval)",
        "Floor",
        "Share of\nthe sum %",
    ];
    let costs = &attribution.layers;
    let total: f64 = costs.iter().map(|cost| cost.mean_kld.value).sum();
    let rows = costs.iter().take(MOST_RANKED).map(|cost| {
        vec![
            Cell::count(cost.layer),
            side_name(cost.side, is_mla).into(),
            Cell::estimate(cost.mean_kld, THREE_DIGITS),
            Cell::number(attribution.floor.value, THREE_DIGITS),
            Cell::number(100.0 * cost.mean_kld.value / total, ONE_DECIMAL),
        ]
    });
    Block::table(&head, rows)
}

fn plot(attribution: &Attribution, is_mla: bool) -> Plot {
    let mut series = Vec::new();
    for side in Side::BOTH {
        let costs = attribution.layers.iter().filter(|cost| cost.side == side);
        let points: Vec<_> = costs
            .map(|cost| (cost.layer as f64, cost.mean_kld.value))
            .collect();
        if !points.is_empty() {
            series.push(Series::line(side_name(side, is_mla), points));
        }
    }
    let floor = attribution.floor.value;
    Plot::new(
        "kv-attribution",
        "KLD from rounding one layer alone (simulated)",
        ["layer", MEAN_KLD_LABEL],
        "The highest points gain most from more bits.",
        Body::Lines(Lines {
            series,
            log_y: true,
            whole_x: true,
            floor: (floor > 0.0).then_some(floor),
            ..Lines::default()
        }),
    )
}
