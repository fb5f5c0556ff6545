//! A candidate's cache against the reference's, by layer and head.

use super::attribution;
use super::scope::{self, side_name};
use crate::document::plot::{Body, Heat, HeatCell, Lines, Plot, Series};
use crate::document::{Block, Cell, Document, FIVE_DIGITS, THREE_DIGITS};
use crate::kv_state::diff::Diff;
use crate::kv_state::tensors::LayerDifference;
use crate::model::Side;
use crate::wording::significant;

/// Shades are errors divided by the largest, which is 0 where the caches are equal.
const LEAST_DIVISOR: f64 = 1e-30;

/// The report of `kv diff`.
pub fn diff(diff: &Diff) -> Document {
    let mut blocks = vec![Block::Lead(lead(diff))];
    match &diff.attribution {
        Some(attribution) => blocks.extend(attribution::blocks(attribution, diff.mla)),
        None => blocks.push(Block::Text(
            "A large error need not do harm. Add --attribute to see which layers change the model's predictions.".into(),
        )),
    }
    blocks.push(table(diff));
    if diff.mla {
        blocks.push(Block::Note(scope::MLA.into()));
    }
    if diff.recurrent_state_left_out {
        blocks.push(Block::Note(scope::HYBRID.into()));
    }
    blocks.push(Block::Plot(error_by_layer(diff)));
    for side in sides(diff) {
        blocks.push(Block::Plot(error_by_head(diff, side)));
    }
    Document {
        title: format!("Where {} loses precision", diff.model_name),
        blocks,
    }
}

fn lead(diff: &Diff) -> String {
    let name = diff.candidate.name_beside(&diff.reference);
    let error_of = |layer: &LayerDifference| layer.whole.relative_error;
    let worst = diff
        .layers
        .iter()
        .max_by(|a, b| error_of(a).total_cmp(&error_of(b)));
    let finding = match worst.filter(|worst| error_of(worst) > 0.0) {
        Some(worst) => format!(
            "is furthest from the reference's in layer {}, whose {} is off by {}%",
            worst.layer,
            side_name(worst.side, diff.mla),
            significant(100.0 * error_of(worst), 2)
        ),
        None => "equals the reference's".into(),
    };
    format!(
        "Over {} tokens, the cache of {name} {finding}.",
        diff.tokens
    )
}

/// The sides that the cache stores.
fn sides(diff: &Diff) -> impl Iterator<Item = Side> {
    let is_stored = |side: &Side| diff.layers.iter().any(|layer| layer.side == *side);
    Side::BOTH.into_iter().filter(is_stored)
}

/// A row for each layer, with K and V side by side.
fn table(diff: &Diff) -> Block {
    let mut head = vec!["Layer".to_string()];
    for side in sides(diff) {
        let name = side_name(side, diff.mla);
        head.push(format!("{name} relative\nerror"));
        head.push(format!("{name}\ncosine"));
        head.push(format!("{name} worst\nhead"));
    }
    let head: Vec<&str> = head.iter().map(String::as_str).collect();

    let mut rows = Vec::new();
    for sides in diff.layers.chunk_by(|a, b| a.layer == b.layer) {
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

fn error_by_layer(diff: &Diff) -> Plot {
    let mut series = Vec::new();
    for side in sides(diff) {
        let points = of_side(&diff.layers, side)
            .into_iter()
            .map(|difference| (difference.layer as f64, difference.whole.relative_error));
        series.push(Series::line(side_name(side, diff.mla), points));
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

fn error_by_head(diff: &Diff, side: Side) -> Plot {
    let name = side_name(side, diff.mla);
    Plot::new(
        &format!("kv-diff-{side}"),
        format!("Relative error of {name} by layer and head"),
        ["layer", "KV head"],
        "Darker is further from the reference.",
        Body::Heat(heat_map(&of_side(&diff.layers, side))),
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
