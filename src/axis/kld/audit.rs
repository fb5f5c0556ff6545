//! Checks that a stored summary follows from the stored chunks.

use super::summary::{ChunkFigures, score_of, total_tokens};
use super::{Kld, pairing};
use crate::axis::{Protocol, Tolerance, agree};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use anyhow::{Result, ensure};

const EXACT: Tolerance = Tolerance::EXACT;

/// For the figures that a program may have printed.
struct Tolerances {
    mean: Tolerance,
    perplexity: Tolerance,
    percentage: Tolerance,
}

const COMPUTED: Tolerances = Tolerances {
    mean: EXACT,
    perplexity: EXACT,
    percentage: Tolerance::RESAMPLED,
};

/// llama-perplexity's summary has more digits than its rows.
const PRINTED: Tolerances = Tolerances {
    mean: printed_within(0.0, 1e-5),
    perplexity: printed_within(2e-4, 0.0),
    percentage: printed_within(0.0, 2e-3),
};

const fn printed_within(relative: f64, absolute: f64) -> Tolerance {
    Tolerance {
        relative,
        absolute,
        ..Tolerance::RESAMPLED
    }
}

pub fn audit(kld: &Kld, floor: Option<&Kld>, protocol: Protocol) -> Result<()> {
    audit_counts(kld)?;
    audit_means(kld, protocol)?;
    audit_percentiles(kld)?;
    if let (Some(stored), Some(floor)) = (kld.floor_multiple, floor) {
        agree(
            "kld.floor_multiple",
            stored,
            pairing::floor_multiple(kld, floor),
            EXACT,
        )?;
    }
    Ok(())
}

fn audit_counts(kld: &Kld) -> Result<()> {
    let tokens = total_tokens(&kld.per_chunk);
    ensure!(
        kld.chunks == kld.per_chunk.len() && kld.tokens == tokens && tokens > 0,
        "the numbers of chunks or tokens differ"
    );
    ensure!(
        kld.chunks <= kld.chunks_planned && kld.stopped_early == (kld.chunks < kld.chunks_planned),
        "`stopped_early` differs"
    );
    Ok(())
}

fn audit_means(kld: &Kld, protocol: Protocol) -> Result<()> {
    let expected = ChunkFigures::of(&kld.per_chunk, kld.resolution, protocol);
    let Tolerances {
        mean,
        perplexity,
        percentage,
    } = if kld.resolution.is_some() {
        PRINTED
    } else {
        COMPUTED
    };

    agree(
        "kld.mean",
        Estimate::bare(kld.mean.value),
        Estimate::bare(expected.mean.value),
        mean,
    )?;
    let around_stored = Mean {
        value: kld.mean.value,
        ..expected.mean
    };
    agree("kld.mean", kld.mean, around_stored.multiplicative(), EXACT)?;
    agree("kld.score", kld.score, kld.mean.map(score_of), EXACT)?;
    agree("kld.ppl", kld.ppl, expected.ppl, perplexity)?;
    agree(
        "kld.ppl_reference",
        kld.ppl_reference,
        expected.ppl_reference,
        perplexity,
    )?;
    agree(
        "kld.ppl_ratio",
        kld.ppl_ratio,
        expected.ppl_ratio,
        perplexity,
    )?;
    agree(
        "kld.same_top_pct",
        kld.same_top_pct,
        expected.same_top_pct,
        percentage,
    )?;
    agree(
        "kld.rms_dp_pct",
        kld.rms_dp_pct,
        expected.rms_dp_pct,
        percentage,
    )
}

/// They cannot be taken again from the chunks, but must be in order and agree with their list.
fn audit_percentiles(kld: &Kld) -> Result<()> {
    let maxima = kld.per_chunk.iter().filter_map(|chunk| chunk.max_kld);
    if let Some(largest) = maxima.reduce(f64::max) {
        agree("kld.max", kld.max, Estimate::bare(largest), EXACT)?;
    }
    let named = [
        (50.0, Some(kld.median)),
        (90.0, kld.p90),
        (99.0, Some(kld.p99)),
        (99.9, Some(kld.p999)),
        (100.0, Some(kld.max)),
    ];
    let mut previous = f64::NEG_INFINITY;
    for (pct, estimate) in named {
        let Some(estimate) = estimate else { continue };
        let is_listed = kld
            .percentiles
            .iter()
            .any(|listed| listed.pct == pct && listed.estimate == estimate);
        let is_inside_interval = (estimate.low()..=estimate.high()).contains(&estimate.value);
        ensure!(
            is_listed && is_inside_interval && estimate.value >= previous,
            "the percentiles differ"
        );
        previous = estimate.value;
    }
    Ok(())
}
