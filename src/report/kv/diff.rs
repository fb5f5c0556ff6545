//! A candidate's cache against the reference's, by layer and head.

use super::attribution;
use crate::document::plot::{Body, Heat, HeatCell, Lines, Plot, Series};
use crate::document::{Block, Cell, Document, FIVE_DIGITS, THREE_DIGITS};
use crate::kv_state::diff::Diff;
use crate::kv_state::tensors::LayerDifference;
use crate::model::Side;

/// Shades are errors divided by the largest, which is 0 where the caches are equal.
const LEAST_DIVISOR: f64 = 1e-30;

/// The report of `kv diff`.
pub fn diff(diff: &Diff) -> Document {
    let lead = format!(
        "The cache of {} against {}, over {} tokens.",
        diff.candidate.title(),
        diff.reference.title(),
        diff.tokens
    );
    let mut blocks = vec![
        Block::Lead(lead),
        table(&diff.layers),
        Block::Plot(error_by_layer(&diff.layers)),
    ];
    for side in Side::BOTH {
        blocks.push(Block::Plot(error_by_head(&diff.layers, side)));
    }
    if let Some(attribution) = &diff.attribution {
        blocks.extend(attribution::blocks(attribution));
    }
    Document {
        title: format!("Where {} loses precision", diff.model_name),
        blocks,
    }
}

/// A row for each layer, with K and V side by side.
fn table(differences: &[LayerDifference]) -> Block {
    let head = [
        "Layer",
        "K relative\nerror",
        "K\ncosine",
        "K worst\nhead",
        "V relative\nerror",
        "V\ncosine",
        "V worst\nhead",
    ];
    let mut rows = Vec::new();
    for sides in differences.chunk_by(|a, b| a.layer == b.layer) {
        let mut row = vec![Cell::count(sides[0].layer)];
        for difference in sides {
            row.push(Cell::number(difference.whole.relative_error, THREE_DIGITS));
            row.push(Cell::number(difference.whole.cosine, FIVE_DIGITS));
            row.push(worst_head(difference));
        }
        rows.push(row);
    }
    Block::table(&head, rows)
}

/// `None` for a head that the layer lacks, or that the reference leaves at zero.
fn head_error(difference: &LayerDifference, head: usize) -> Option<f64> {
    let closeness = difference.heads.get(head)?.as_ref()?;
    Some(closeness.relative_error)
}

fn worst_head(difference: &LayerDifference) -> Cell {
    let worst = (0..difference.heads.len())
        .filter_map(|head| Some((head, head_error(difference, head)?)))
        .max_by(|(_, a), (_, b)| a.total_cmp(b));
    match worst {
        Some((head, error)) => format!("{head}: {}", THREE_DIGITS(error)).into(),
        None => Cell::default(),
    }
}

fn of_side(differences: &[LayerDifference], side: Side) -> Vec<&LayerDifference> {
    let all = differences.iter();
    all.filter(|difference| difference.side == side).collect()
}

fn error_by_layer(differences: &[LayerDifference]) -> Plot {
    let mut series = Vec::new();
    for side in Side::BOTH {
        let points = of_side(differences, side)
            .into_iter()
            .map(|difference| (difference.layer as f64, difference.whole.relative_error));
        series.push(Series::line(side.capital(), points));
    }
    Plot::new(
        "kv-diff",
        "The cache's error by layer",
        ["layer", "relative error"],
        "The first layer shows the type's own rounding; later ones add what the earlier errors \
         caused.",
        Body::Lines(Lines {
            series,
            whole_x: true,
            ..Lines::default()
        }),
    )
}

fn error_by_head(differences: &[LayerDifference], side: Side) -> Plot {
    Plot::new(
        &format!("kv-diff-{side}"),
        format!("Relative error of {} by layer and head", side.capital()),
        ["layer", "KV head"],
        "Darker is further from the reference.",
        Body::Heat(heat_map(&of_side(differences, side))),
    )
}

/// A column for each layer, and a row for each head.
fn heat_map(layers: &[&LayerDifference]) -> Heat {
    let head_counts = layers.iter().map(|layer| layer.heads.len());
    let heads = head_counts.max().unwrap_or(0);
    let largest_error = layers
        .iter()
        .flat_map(|layer| layer.heads.iter().flatten())
        .map(|closeness| closeness.relative_error)
        .fold(0.0, f64::max);
    let shade_of = |error: f64| error / largest_error.max(LEAST_DIVISOR);

    let mut cells = Vec::new();
    for head in 0..heads {
        let shades = layers
            .iter()
            .map(|layer| head_error(layer, head).map(shade_of));
        cells.push(shades.map(HeatCell::without_text).collect());
    }
    Heat {
        columns: layers.iter().map(|one| one.layer.to_string()).collect(),
        rows: (0..heads).map(|head| head.to_string()).collect(),
        cells,
        ends: ["0".into(), THREE_DIGITS(largest_error)],
    }
}
