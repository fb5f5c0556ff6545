//! The measured and the projected speed of ternary experts.

use crate::document::plot::{Body, Lines, Plot, Series};
use crate::document::{Block, Cell, ONE_DECIMAL, THREE_DIGITS, WHOLE};
use crate::weights::ternary::speed::{Projected, Speeds, Timing};

const GIGABYTE: f64 = 1e9;

/// The report of `ternary --bench`.
pub fn speeds(speeds: &Speeds) -> Vec<Block> {
    let assumptions = format!(
        "A projection, not a measurement: dense weights counted, memory at {} GB/s, experts loaded \
         at {} GB/s, and for the overlap {:.0}% of misses foreseen.",
        THREE_DIGITS(speeds.memory_bandwidth / GIGABYTE),
        THREE_DIGITS(speeds.link_bandwidth / GIGABYTE),
        100.0 * speeds.prefetch_accuracy
    );
    vec![
        Block::Heading("Measured on llama.cpp's CPU kernels".into()),
        timings_table(speeds),
        Block::Heading("Projected when experts are paged".into()),
        projection_table(speeds),
        Block::Note(assumptions.clone()),
        Block::Plot(projection_plot(speeds, assumptions)),
    ]
}

fn timings_table(speeds: &Speeds) -> Block {
    let head = [
        "Experts",
        "One expert\nmicroseconds",
        "All layers' experts\nmicroseconds",
        "Whole model\ntok/s",
    ];
    let rows = [
        timing_row("source", &speeds.source),
        timing_row("ternary", &speeds.ternary),
    ];
    Block::table(&head, rows)
}

fn timing_row(name: &str, timing: &Timing) -> Vec<Cell> {
    vec![
        format!("{name} ({})", timing.experts_type).into(),
        Cell::number(timing.expert_us, THREE_DIGITS),
        Cell::number(timing.chain_us, WHOLE),
        Cell::number(timing.decode_tokens_per_s, ONE_DECIMAL),
    ]
}

fn projection_table(speeds: &Speeds) -> Block {
    let head = [
        "Hit rate\n%",
        "Projected\ntok/s",
        "With overlap\ntok/s",
        "Measured\ntok/s",
    ];
    let mut rows = Vec::new();
    for projected in &speeds.projection {
        rows.push(projection_row(projected, None));
    }
    if let Some(paged) = &speeds.paged {
        let measured = Some(paged.measured_tokens_per_s);
        rows.push(projection_row(&paged.projection, measured));
    }
    Block::table(&head, rows)
}

fn projection_row(projected: &Projected, measured: Option<f64>) -> Vec<Cell> {
    vec![
        Cell::number(100.0 * projected.hit_rate, ONE_DECIMAL),
        Cell::number(projected.tokens_per_s, ONE_DECIMAL),
        Cell::number(projected.overlapped_tokens_per_s, ONE_DECIMAL),
        Cell::number(measured, ONE_DECIMAL),
    ]
}

fn projection_plot(speeds: &Speeds, assumptions: String) -> Plot {
    let curve = |name: &str, speed: fn(&Projected) -> f64| {
        let point = |projected: &Projected| (100.0 * projected.hit_rate, speed(projected));
        Series::line(name, speeds.projection.iter().map(point))
    };
    let mut series = vec![
        curve("projected", |at| at.tokens_per_s),
        curve("projected with overlap", |at| at.overlapped_tokens_per_s),
    ];
    if let Some(paged) = &speeds.paged {
        let hit_rate_pct = 100.0 * paged.projection.hit_rate;
        let point = (hit_rate_pct, paged.measured_tokens_per_s);
        series.push(Series::line("measured", [point]));
    }
    Plot::new(
        "ternary-projection",
        "Projected speed by expert-cache hit rate",
        ["hit rate (%)", "tokens a second"],
        assumptions,
        Body::Lines(Lines {
            series,
            ..Lines::default()
        }),
    )
}
