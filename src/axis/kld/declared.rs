//! The axis's figures, and where each appears.

use super::work::CHUNKS_PER_FLOOR_CHUNK;
use super::{Kld, pairing};
use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, FigureKind, LimitKind, Limitable, Results, Row,
    Terms,
};
use crate::document::{FIVE_DIGITS, ONE_DECIMAL, THREE_DIGITS, TWO_DECIMALS, TWO_DIGITS};
use crate::stats::Estimate;
use crate::stats::sequential::Scale;

/// Resampling cannot see past the largest value, so a percentile needs this many tokens beyond it.
const LEAST_TAIL_TOKENS: usize = 5;

pub static DECLARED: Declared = Declared {
    subject: "predictions on a text",
    figures: &[
        CHUNK_COUNT,
        TOKEN_COUNT,
        MEAN,
        FLOOR_MULTIPLE,
        MEDIAN,
        P99,
        P999,
        MAX,
        PPL,
        PPL_RATIO,
        SAME_TOP,
        RMS_DP,
    ],
    rows: &[
        Row::new("Mean KLD (nats)", MEAN, THREE_DIGITS),
        Row::new("  times the floor", FLOOR_MULTIPLE, TWO_DIGITS),
        Row::new("  median", MEDIAN, THREE_DIGITS),
        Row::new("  p99", P99, THREE_DIGITS),
        Row::new("  maximum", MAX, THREE_DIGITS),
        // The floor runs on fewer chunks, so its perplexity would only mislead.
        Row {
            shows_floor: false,
            ..Row::new("Perplexity", PPL, FIVE_DIGITS)
        },
        Row::new("  over the reference's", PPL_RATIO, FIVE_DIGITS),
        Row::new("Same top token (%)", SAME_TOP, TWO_DECIMALS),
        Row::new("RMS delta p (%)", RMS_DP, THREE_DIGITS),
    ],
    columns: &[
        Column::new("Mean\nKLD", MEAN, THREE_DIGITS),
        Column {
            is_interval: true,
            ..Column::new("95%\ninterval", MEAN, TWO_DIGITS)
        },
        Column::new("Times\nfloor", FLOOR_MULTIPLE, TWO_DIGITS),
        Column::new("p99\nKLD", P99, TWO_DIGITS),
        Column::new("Max\nKLD", MAX, TWO_DIGITS),
        Column::new("Same\ntop %", SAME_TOP, ONE_DECIMAL),
    ],
    limitable: &[
        MEAN_LIMIT,
        P99_LIMIT,
        P999_LIMIT,
        FLOOR_MULTIPLE_LIMIT,
        PPL_RATIO_LIMIT,
        SAME_TOP_LIMIT,
    ],
    score: Some(SCORE_LIMIT),
    has_widened_score: false,
    symptom: "The KLD axis suffers most: the next-token distribution itself has moved.",
};

pub const CHUNK_COUNT: Figure = Figure {
    name: "chunks",
    kind: FigureKind::Count,
    read: |results| Some(Estimate::bare(results.kld.ok()?.chunks as f64)),
};
const TOKEN_COUNT: Figure = Figure {
    name: "tokens",
    kind: FigureKind::Count,
    read: |results| Some(Estimate::bare(results.kld.ok()?.tokens as f64)),
};
const MEAN: Figure = Figure::estimate("kld", |results| Some(results.kld.ok()?.mean));
const FLOOR_MULTIPLE: Figure =
    Figure::estimate("floor_multiple", |results| results.kld.ok()?.floor_multiple);
const MEDIAN: Figure = Figure::estimate("kld_median", |results| Some(results.kld.ok()?.median));
const P99: Figure = Figure::estimate("kld_p99", |results| Some(results.kld.ok()?.p99));
const P999: Figure = Figure::estimate("kld_p999", |results| Some(results.kld.ok()?.p999));
const MAX: Figure = Figure {
    name: "kld_max",
    kind: FigureKind::Value,
    read: |results| Some(results.kld.ok()?.max),
};
const PPL: Figure = Figure::estimate("ppl", |results| Some(results.kld.ok()?.ppl));
const PPL_RATIO: Figure =
    Figure::estimate("ppl_ratio", |results| Some(results.kld.ok()?.ppl_ratio));
const SAME_TOP: Figure = Figure::estimate("same_top_pct", |results| {
    Some(results.kld.ok()?.same_top_pct)
});
const RMS_DP: Figure = Figure::estimate("rms_dp_pct", |results| Some(results.kld.ok()?.rms_dp_pct));

pub const MEAN_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "kld",
        flag: "max-kld",
        help: "Mean KLD",
        name: "mean KLD",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_chunks(results, |kld| kld.mean, Scale::Logarithmic)),
};

const P99_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "p99_kld",
        flag: "max-p99-kld",
        help: "The 99th percentile of KLD",
        name: "p99 KLD",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Percentile,
    evidence: |results, _| Vec::from_iter(on_tail(results, |kld| kld.p99, 100)),
};

const P999_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "p999_kld",
        flag: "max-p999-kld",
        help: "The 99.9th percentile of KLD",
        name: "p99.9 KLD",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Percentile,
    evidence: |results, _| Vec::from_iter(on_tail(results, |kld| kld.p999, 1000)),
};

const FLOOR_MULTIPLE_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "floor_multiple",
        flag: "max-floor-multiple",
        help: "Mean KLD over the floor's",
        name: "multiple of the floor",
        bound: Bound::AtMost,
    },
    kind: LimitKind::OverFloor,
    evidence: |results, floor| Vec::from_iter(over_floor(results, floor)),
};

pub const PPL_RATIO_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "ppl_ratio",
        flag: "max-ppl-ratio",
        help: "Perplexity over the reference's, such as 1.01",
        name: "PPL ratio",
        bound: Bound::AtMost,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| {
        Vec::from_iter(on_chunks(results, |kld| kld.ppl_ratio, Scale::Logarithmic))
    },
};

pub const SAME_TOP_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "same_top",
        flag: "min-same-top",
        help: "Percentage of tokens with the same likeliest token",
        name: "same top token (%)",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| {
        Vec::from_iter(on_chunks(results, |kld| kld.same_top_pct, Scale::Linear))
    },
};

const SCORE_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "kld_score",
        flag: "min-kld-score",
        help: "The KLD axis's score",
        name: "kld score",
        bound: Bound::AtLeastOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| Vec::from_iter(on_chunks(results, |kld| kld.score, Scale::Linear)),
};

fn on_chunks(results: &Results, figure: fn(&Kld) -> Estimate, scale: Scale) -> Option<Evidence> {
    let kld = results.kld.ok()?;
    let evidence = Evidence::of_all(figure(kld), kld.chunks, "chunks", scale);
    Some(evidence.after_chunks(kld.chunks, kld.chunks_planned))
}

/// For a percentile beyond which one token in `one_in` lies.
fn on_tail(results: &Results, figure: fn(&Kld) -> Estimate, one_in: usize) -> Option<Evidence> {
    let kld = results.kld.ok()?;
    let mut evidence = on_chunks(results, figure, Scale::Logarithmic)?;
    let tokens_needed = LEAST_TAIL_TOKENS * one_in;
    if kld.tokens < tokens_needed {
        evidence.chunks_for_tail = Some((tokens_needed * kld.chunks).div_ceil(kld.tokens));
    }
    Some(evidence)
}

fn over_floor(results: &Results, floor: Option<&Results>) -> Option<Evidence> {
    let kld = results.kld.ok()?;
    Some(Evidence {
        estimate: kld.floor_multiple?,
        units: pairing::floor_pairs(kld, floor?.kld.ok()?).len(),
        chunks_per_unit: Some(CHUNKS_PER_FLOOR_CHUNK),
        ..on_chunks(results, |kld| kld.mean, Scale::Logarithmic)?
    })
}
