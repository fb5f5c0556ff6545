//! Reports of a conversion to ternary experts.

mod speed;

pub use speed::speeds;

use crate::document::plot::{Body, Lines, Plot, Series};
use crate::document::{Block, Cell, FIVE_DIGITS, THREE_DIGITS, WHOLE};
use crate::record::Verdict;
use crate::weights::ternary::Needs;
use crate::weights::ternary::{LayerCost, LayerFit, Sampled, Ternary};
use crate::wording::{count, size};

/// One paragraph on what was converted, and how well it fits.
pub fn headline(ternary: &Ternary) -> Block {
    Block::Text(format!(
        "The experts of {} of {} MoE layers are {} (llama.cpp runs it on: {}): {} against the \
         source's {}, {:.2} bits per weight.{} The hidden state after all layers has a relative \
         error of {} and a cosine of {}; only the whole model's KLD can judge it.",
        ternary.layers.len(),
        ternary.moe_layers,
        ternary.experts_type,
        ternary.devices,
        size(ternary.bytes),
        size(ternary.source_bytes),
        ternary.bits_per_weight,
        range_of_errors(&ternary.layers).unwrap_or_default(),
        THREE_DIGITS(ternary.chain.relative_error),
        FIVE_DIGITS(ternary.chain.cosine)
    ))
}

/// A sentence to follow another. `None` if no layer was converted.
fn range_of_errors(fits: &[LayerFit]) -> Option<String> {
    let errors = fits.iter().map(|fit| fit.closeness.relative_error);
    let least = errors.clone().reduce(f64::min)?;
    let most = errors.reduce(f64::max)?;
    Some(format!(
        " Their outputs have a relative error of {} to {} by layer.",
        THREE_DIGITS(least),
        THREE_DIGITS(most)
    ))
}

/// A table of the converted layers, if there are any.
pub fn layers(ternary: &Ternary) -> Option<Block> {
    if ternary.layers.is_empty() {
        return None;
    }
    let head = [
        "Layer",
        "Relative error\nof its experts",
        "Cosine",
        "KLD alone\n(uncalibrated)",
        "Plainly encoded\nexperts",
    ];
    let rows = ternary.layers.iter().map(|fit| layer_row(ternary, fit));
    Some(Block::table(&head, rows))
}

fn layer_row(ternary: &Ternary, fit: &LayerFit) -> Vec<Cell> {
    let cost = ternary.ranking.iter().find(|cost| cost.layer == fit.layer);
    // A column of nothing but zeros is left out.
    let fallbacks = (ternary.fallback_experts > 0).then_some(fit.fallback_experts as f64);
    vec![
        Cell::count(fit.layer),
        Cell::number(fit.closeness.relative_error, THREE_DIGITS),
        Cell::number(fit.closeness.cosine, THREE_DIGITS),
        Cell::number(cost.map(|cost| cost.kld), THREE_DIGITS),
        Cell::number(fallbacks, WHOLE),
    ]
}

/// The fit of the converted layers, and the ranking that chose them, as far as there is either.
pub fn plots(ternary: &Ternary) -> Vec<Plot> {
    let mut plots = Vec::new();
    if !ternary.layers.is_empty() {
        plots.push(fit_plot(&ternary.layers));
    }
    if !ternary.ranking.is_empty() {
        plots.push(ranking_plot(&ternary.ranking));
    }
    plots
}

fn fit_plot(fits: &[LayerFit]) -> Plot {
    let line = |name: &str, figure: fn(&LayerFit) -> f64| {
        Series::line(name, fits.iter().map(|fit| (fit.layer as f64, figure(fit))))
    };
    let series = vec![
        line("relative error", |fit| fit.closeness.relative_error),
        line("cosine", |fit| fit.closeness.cosine),
    ];
    Plot::new(
        "ternary-layers",
        "Each layer's expert outputs against the source's",
        ["layer", "ratio"],
        "On real activations that the encoder did not see. Good values here do not make a good \
         model.",
        Body::Lines(Lines {
            series,
            whole_x: true,
            ..Lines::default()
        }),
    )
}

fn ranking_plot(ranking: &[LayerCost]) -> Plot {
    let costs = ranking.iter().map(|cost| (cost.layer as f64, cost.kld));
    Plot::new(
        "ternary-ranking",
        "What converting each layer alone costs",
        ["layer", crate::axis::MEAN_KLD_LABEL],
        "With the plain encoder, on a little calibration text. The lowest are converted first.",
        Body::Lines(Lines {
            series: vec![Series::line("", costs)],
            log_y: true,
            whole_x: true,
            ..Lines::default()
        }),
    )
}

/// The report of `ternary --no-score`.
pub fn unscored(ternary: &Ternary, verdict: Option<&Verdict>) -> Vec<Block> {
    let mut blocks = match verdict {
        Some(Verdict::Gate(gate)) => super::gate::blocks(gate),
        _ => Vec::new(),
    };
    blocks.push(Block::Lead(
        "The model is written, and not scored. Score it with `refract score` before you use it."
            .into(),
    ));
    blocks.push(headline(ternary));
    blocks.extend(layers(ternary));
    blocks.extend(plots(ternary).into_iter().map(Block::Plot));
    blocks
}

/// The report of `ternary --dry-run`.
pub fn forecast(needs: &Needs, experts_type: &str, source_bytes: u64) -> Block {
    Block::Text(format!(
        "{} of {} MoE layers would become {experts_type} (llama.cpp runs it on: {}). The output, \
         and so the disk needed, is about {}, against the source's {}. Converting needs up to {} \
         of memory. Drop --dry-run to do it.",
        needs.ternary_layers,
        needs.moe_layers,
        needs.devices,
        size(needs.output_bytes),
        size(source_bytes),
        size(needs.memory_bytes)
    ))
}

/// The report of `ternary --sample`.
pub fn samples(sampled: &[Sampled]) -> Vec<Block> {
    let head = [
        "Layer",
        "Expert",
        "Relative error\nof its weights",
        "Cosine",
        "Encoding\nms",
    ];
    let rows = sampled.iter().map(|sample| {
        vec![
            Cell::count(sample.layer),
            Cell::count(sample.expert as usize),
            Cell::number(sample.closeness.relative_error, THREE_DIGITS),
            Cell::number(sample.closeness.cosine, THREE_DIGITS),
            Cell::number(sample.encode_ms, THREE_DIGITS),
        ]
    });
    let note = format!(
        "{} with the plain encoder. This is no verdict: for one, convert the whole model with -o FILE.",
        count(sampled.len(), "expert")
    );
    vec![Block::Lead(note), Block::table(&head, rows)]
}
