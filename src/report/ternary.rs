//! Reports of a conversion to ternary experts, and of their speed.

use crate::document::plot::{Body, Lines, Plot, Series};
use crate::document::{Block, Cell, FIVE_DIGITS, ONE_DECIMAL, THREE_DIGITS, WHOLE};
use crate::weights::ternary::speed::{Projected, Speeds};
use crate::weights::ternary::{Sampled, Ternary};
use crate::wording::{count, size};

pub fn headline(ternary: &Ternary) -> Block {
    let errors = || {
        ternary
            .layers
            .iter()
            .map(|fit| fit.closeness.relative_error)
    };
    let range = errors()
        .reduce(f64::min)
        .zip(errors().reduce(f64::max))
        .map(|(least, most)| {
            format!(
                " Their outputs have a relative error of {} to {} by layer.",
                THREE_DIGITS(least),
                THREE_DIGITS(most)
            )
        });
    Block::Text(format!(
        "The experts of {} of {} MoE layers are {} (llama.cpp runs it on: {}): {} against the source's {}, {:.2} bits per weight.{} The hidden state after all layers has a relative \
         error of {} and a cosine of {}; only the whole model's KLD can judge it.",
        ternary.layers.len(),
        ternary.moe_layers,
        ternary.experts_type,
        ternary.devices,
        size(ternary.bytes),
        size(ternary.source_bytes),
        ternary.bits_per_weight,
        range.unwrap_or_default(),
        THREE_DIGITS(ternary.chain.relative_error),
        FIVE_DIGITS(ternary.chain.cosine)
    ))
}

pub fn layers(ternary: &Ternary) -> Option<Block> {
    let rows = ternary.layers.iter().map(|fit| {
        let cost = ternary
            .ranking
            .iter()
            .find(|cost| cost.layer == fit.layer)
            .map(|cost| cost.kld);
        let fallbacks = (ternary.fallback_experts > 0).then_some(fit.fallback_experts as f64);
        vec![
            Cell::count(fit.layer),
            Cell::number(fit.closeness.relative_error, THREE_DIGITS),
            Cell::number(fit.closeness.cosine, THREE_DIGITS),
            Cell::number(cost, THREE_DIGITS),
            Cell::number(fallbacks, WHOLE),
        ]
    });
    (!ternary.layers.is_empty()).then(|| {
        Block::table(
            &[
                "Layer",
                "Relative error\nof its experts",
                "Cosine",
                "KLD alone\n(uncalibrated)",
                "Plainly encoded\nexperts",
            ],
            rows,
        )
    })
}

pub fn plots(ternary: &Ternary) -> Vec<Plot> {
    let by_layer = |series| Lines {
        series,
        whole_x: true,
        ..Lines::default()
    };
    let fit = vec![
        Series::line(
            "relative error",
            ternary
                .layers
                .iter()
                .map(|fit| (fit.layer as f64, fit.closeness.relative_error)),
        ),
        Series::line(
            "cosine",
            ternary
                .layers
                .iter()
                .map(|fit| (fit.layer as f64, fit.closeness.cosine)),
        ),
    ];
    let costs = Series::line(
        "",
        ternary
            .ranking
            .iter()
            .map(|cost| (cost.layer as f64, cost.kld)),
    );
    let plots = [
        (!ternary.layers.is_empty()).then(|| Plot::new("ternary-layers", "Each layer's expert outputs against the source's", ["layer", "ratio"], "On real activations that the encoder did not see. Good values here do not make a good model.", Body::Lines(by_layer(fit)))),
        (!ternary.ranking.is_empty()).then(|| Plot::new("ternary-ranking", "What converting each layer alone costs", ["layer", "mean KLD (nats, log scale)"], "With the plain encoder, on a little calibration text. The lowest are converted first.", Body::Lines(Lines { log_y: true, ..by_layer(vec![costs]) }))),
    ];
    plots.into_iter().flatten().collect()
}

pub fn samples(sampled: &[Sampled]) -> Vec<Block> {
    let rows = sampled.iter().map(|one| {
        vec![
            Cell::count(one.layer),
            Cell::count(one.expert as usize),
            Cell::number(one.closeness.relative_error, THREE_DIGITS),
            Cell::number(one.closeness.cosine, THREE_DIGITS),
            Cell::number(one.encode_ms, THREE_DIGITS),
        ]
    });
    vec![
        Block::table(
            &[
                "Layer",
                "Expert",
                "Relative error\nof its weights",
                "Cosine",
                "Encoding\nms",
            ],
            rows,
        ),
        Block::Note(format!(
            "{} with the plain encoder. This is no verdict: only the whole model's KLD can give one.",
            count(sampled.len(), "expert")
        )),
    ]
}

pub fn speeds(speeds: &Speeds) -> Vec<Block> {
    let timings =
        [("source", &speeds.source), ("ternary", &speeds.ternary)].map(|(name, timing)| {
            vec![
                format!("{name} ({})", timing.experts_type).into(),
                Cell::number(timing.expert_us, THREE_DIGITS),
                Cell::number(timing.chain_us, WHOLE),
                Cell::number(timing.decode_tokens_per_s, ONE_DECIMAL),
            ]
        });
    let row = |projected: &Projected, measured: Option<f64>| {
        vec![
            Cell::number(100.0 * projected.hit_rate, ONE_DECIMAL),
            Cell::number(projected.tokens_per_s, ONE_DECIMAL),
            Cell::number(projected.overlapped_tokens_per_s, ONE_DECIMAL),
            Cell::number(measured, ONE_DECIMAL),
        ]
    };
    let rows = speeds
        .projection
        .iter()
        .map(|projected| row(projected, None))
        .chain(
            speeds
                .paged
                .iter()
                .map(|paged| row(&paged.projection, Some(paged.measured_tokens_per_s))),
        );
    let curve = |name, speed: fn(&Projected) -> f64| {
        Series::line(
            name,
            speeds
                .projection
                .iter()
                .map(|projected| (100.0 * projected.hit_rate, speed(projected))),
        )
    };
    let mut series = vec![
        curve("projected", |projected| projected.tokens_per_s),
        curve("projected with overlap", |projected| {
            projected.overlapped_tokens_per_s
        }),
    ];
    series.extend(speeds.paged.iter().map(|paged| {
        Series::line(
            "measured",
            [(
                100.0 * paged.projection.hit_rate,
                paged.measured_tokens_per_s,
            )],
        )
    }));
    let basis = format!(
        "A projection, not a measurement: dense weights counted, memory at {} GB/s, experts loaded at {} GB/s, and for the overlap {:.0}% of misses foreseen.",
        THREE_DIGITS(speeds.memory_bandwidth / 1e9),
        THREE_DIGITS(speeds.link_bandwidth / 1e9),
        100.0 * speeds.prefetch_accuracy
    );
    vec![
        Block::Heading("Measured on llama.cpp's CPU kernels".into()),
        Block::table(
            &[
                "Experts",
                "One expert\nmicroseconds",
                "All layers' experts\nmicroseconds",
                "Whole model\ntok/s",
            ],
            timings,
        ),
        Block::Heading("Projected when experts are paged".into()),
        Block::table(
            &[
                "Hit rate\n%",
                "Projected\ntok/s",
                "With overlap\ntok/s",
                "Measured\ntok/s",
            ],
            rows,
        ),
        Block::Note(basis.clone()),
        Block::Plot(Plot::new(
            "ternary-projection",
            "Projected speed by expert-cache hit rate",
            ["hit rate (%)", "tokens a second"],
            basis,
            Body::Lines(Lines {
                series,
                ..Lines::default()
            }),
        )),
    ]
}
