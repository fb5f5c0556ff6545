//! From a backend's scores to the axis's figures.

use super::breakdown;
use super::record::{Kld, Percentile};
use crate::axis::protocol::wilson_pct;
use crate::axis::{Experiment, Protocol};
use crate::backend::ChunkSummary;
use crate::disk::digest;
use crate::stats::Estimate;
use crate::stats::bootstrap::{Replicated, Resamples};
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use anyhow::{Context, Result};
use std::ops::RangeInclusive;

/// Those that llama-perplexity prints, and the quartiles.
const PERCENTILES: [f64; 13] = [
    0.0, 0.1, 1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.9, 100.0,
];
/// Perplexity stops at e to this power, since JSON has no infinity.
const MOST_LOSS: f64 = 700.0;

pub struct ScoredChunk {
    pub index: usize,
    /// One for each scored position.
    pub tokens: Vec<Comparison>,
}

/// The score from 0 to 100 that a mean KLD gets.
pub fn score_of(mean_kld: f64) -> f64 {
    100.0 * (-mean_kld.max(0.0)).exp()
}

pub fn perplexity_of(loss: Mean) -> Estimate {
    loss.symmetric().map(|loss| loss.min(MOST_LOSS).exp())
}

pub(super) fn delta_p(token: &Comparison) -> f64 {
    token.candidate_log_prob.exp() - token.reference_log_prob.exp()
}

pub(super) fn same_top_pct(token: &Comparison) -> f64 {
    if token.reference_top == token.candidate_top {
        100.0
    } else {
        0.0
    }
}

impl ScoredChunk {
    fn values(&self, value: fn(&Comparison) -> f64) -> Vec<f64> {
        self.tokens.iter().map(value).collect()
    }

    pub(super) fn mean(&self, value: fn(&Comparison) -> f64) -> f64 {
        self.tokens.iter().map(value).sum::<f64>() / self.tokens.len() as f64
    }

    fn summary(&self, experiment: &Experiment) -> ChunkSummary {
        let chunk = &experiment.material.corpus.chunks[self.index];
        ChunkSummary {
            chunk: self.index,
            tokens_hash: digest::of_tokens(&chunk.tokens),
            tokens: self.tokens.len(),
            kld: self.mean(|token| token.kld),
            nll: self.mean(|token| -token.candidate_log_prob),
            nll_reference: self.mean(|token| -token.reference_log_prob),
            nll_reference_clipped: None,
            same_top_pct: self.mean(same_top_pct),
            mean_square_dp: self.mean(|token| delta_p(token).powi(2)),
            max_kld: self.tokens.iter().map(|token| token.kld).reduce(f64::max),
        }
    }
}

fn distribution(chunks: &[ScoredChunk], protocol: Protocol) -> Distribution {
    let by_chunk =
        |value| -> Vec<Vec<f64>> { chunks.iter().map(|chunk| chunk.values(value)).collect() };
    let resamples = chunk_resamples(chunks.len(), protocol);
    let kld = percentiles(&resamples, &by_chunk(|token| token.kld), 0.0..=f64::MAX);
    let shifts = by_chunk(|token| 100.0 * delta_p(token));
    let shift_sums = shifts
        .iter()
        .map(|chunk| (chunk.iter().sum(), chunk.len() as f64));
    Distribution {
        kld,
        delta_p: percentiles(&resamples, &shifts, -100.0..=100.0),
        mean_delta_p: Mean::ratio(shift_sums)
            .symmetric()
            .with_ends_within(-100.0, 100.0),
    }
}

/// `planned` is the number of chunks that it would have had without stopping early.
pub fn summarise(chunks: &[ScoredChunk], planned: usize, experiment: &Experiment) -> Result<Kld> {
    let distribution = distribution(chunks, experiment.protocol());
    let per_chunk = chunks
        .iter()
        .map(|chunk| chunk.summary(experiment))
        .collect();
    let mut kld = assemble(per_chunk, distribution, planned, experiment)?;
    kld.breakdown = Some(breakdown::breakdown(chunks, experiment));
    if experiment.settings.per_token {
        kld.per_token = Some(breakdown::per_token(chunks, experiment));
    }
    Ok(kld)
}

/// `possible` is the range of the values, which no interval leaves.
fn percentiles(
    resamples: &Resamples,
    by_chunk: &[Vec<f64>],
    possible: RangeInclusive<f64>,
) -> Vec<Percentile> {
    let estimates = resamples.quantiles(by_chunk, &PERCENTILES.map(|pct| pct / 100.0));
    let mut percentiles = Vec::new();
    for (pct, resampled) in PERCENTILES.into_iter().zip(estimates) {
        // Resampling can never pass the extremes, so it says nothing about them.
        let estimate = if pct == 0.0 || pct == 100.0 {
            Estimate::bare(resampled.value)
        } else {
            resampled.map(|value| value.clamp(*possible.start(), *possible.end()))
        };
        percentiles.push(Percentile { pct, estimate });
    }
    percentiles
}

/// An estimate with a more exact value, and an interval that takes it in.
pub fn with_value(estimate: Estimate, value: f64) -> Estimate {
    Estimate { value, ..estimate }.reaching(value, value)
}

/// The figures that chunks' means cannot give.
struct Distribution {
    kld: Vec<Percentile>,
    delta_p: Vec<Percentile>,
    mean_delta_p: Estimate,
}

impl Distribution {
    fn kld_at(&self, pct: f64) -> Result<Estimate> {
        let found = self.kld.iter().find(|percentile| percentile.pct == pct);
        Ok(found.context("a percentile is missing")?.estimate)
    }
}

fn assemble(
    per_chunk: Vec<ChunkSummary>,
    distribution: Distribution,
    planned: usize,
    experiment: &Experiment,
) -> Result<Kld> {
    let figures = ChunkFigures::of(&per_chunk, None, experiment.protocol());
    let mean = figures.mean.multiplicative();
    Ok(Kld {
        chunks: per_chunk.len(),
        chunks_planned: planned,
        tokens: total_tokens(&per_chunk),
        stopped_early: per_chunk.len() < planned,
        depth: scored_depths(&per_chunk, experiment),
        mean,
        floor_multiple: None,
        score: mean.map(score_of),
        median: distribution.kld_at(50.0)?,
        p90: distribution.kld_at(90.0).ok(),
        p99: distribution.kld_at(99.0)?,
        p999: distribution.kld_at(99.9)?,
        max: distribution.kld_at(100.0)?,
        ppl: figures.ppl,
        ppl_reference: figures.ppl_reference,
        ppl_ratio: figures.ppl_ratio,
        same_top_pct: figures.same_top_pct,
        mean_dp_pct: distribution.mean_delta_p,
        rms_dp_pct: figures.rms_dp_pct,
        percentiles: distribution.kld,
        dp_percentiles_pct: distribution.delta_p,
        breakdown: None,
        resolution: None,
        printed: None,
        per_chunk,
        per_token: None,
    })
}

/// The first and the last position that is scored in any of these chunks.
fn scored_depths(per_chunk: &[ChunkSummary], experiment: &Experiment) -> [usize; 2] {
    let chunks = &experiment.material.corpus.chunks;
    let runs = || {
        per_chunk
            .iter()
            .flat_map(|summary| &chunks[summary.chunk].scored)
    };
    let first = runs().map(|run| run.positions.start).min();
    let last = runs().map(|run| run.positions.end - 1).max();
    [first.unwrap_or(0), last.unwrap_or(0)]
}

/// It saturates, since a record that is being audited may hold any numbers.
pub fn total_tokens(chunks: &[ChunkSummary]) -> usize {
    chunks
        .iter()
        .map(|chunk| chunk.tokens)
        .fold(0, usize::saturating_add)
}

/// The figures that follow from the chunks' own means, and so can be checked in a saved record.
pub struct ChunkFigures {
    pub mean: Mean,
    pub ppl: Estimate,
    pub ppl_reference: Estimate,
    pub ppl_ratio: Estimate,
    pub same_top_pct: Estimate,
    pub rms_dp_pct: Estimate,
}

impl ChunkFigures {
    pub fn of(chunks: &[ChunkSummary], resolution: Option<f64>, protocol: Protocol) -> Self {
        let perplexity = |loss| perplexity_of(mean_over(chunks, resolution, loss));
        let resamples = chunk_resamples(chunks.len(), protocol);
        let same_top = resampled_mean(&resamples, chunks, |chunk| chunk.same_top_pct);
        let square_dp = resampled_mean(&resamples, chunks, |chunk| chunk.mean_square_dp);
        let mut figures = Self {
            mean: mean_over(chunks, resolution, |chunk| chunk.kld),
            ppl: perplexity(|chunk| chunk.nll),
            ppl_reference: perplexity(|chunk| chunk.nll_reference),
            ppl_ratio: perplexity(|chunk| chunk.nll - chunk.nll_reference),
            same_top_pct: same_top.out_of_100(),
            rms_dp_pct: square_dp
                .map(|square| 100.0 * square.max(0.0).sqrt())
                .out_of_100(),
        };
        if protocol.version >= 2 {
            figures.ppl = figures.ppl.with_ends_within(1.0, f64::MAX);
            figures.ppl_reference = figures.ppl_reference.with_ends_within(1.0, f64::MAX);
            // Equal logits at every token are no luck of the draw.
            if !chunks.iter().all(|chunk| chunk.max_kld == Some(0.0)) {
                figures.same_top_pct =
                    no_surer_than_its_tokens(figures.same_top_pct, total_tokens(chunks));
            }
        }
        figures
    }
}

/// A few chunks can agree by chance. Even independent tokens would leave Wilson's interval.
fn no_surer_than_its_tokens(rate_pct: Estimate, tokens: usize) -> Estimate {
    let narrowest = wilson_pct((rate_pct.value / 100.0).clamp(0.0, 1.0), tokens);
    rate_pct.reaching(narrowest.low(), narrowest.high())
}

/// The mean over all tokens, with the chunks as units.
pub fn mean_over(
    chunks: &[ChunkSummary],
    resolution: Option<f64>,
    value: fn(&ChunkSummary) -> f64,
) -> Mean {
    let weighted = chunks
        .iter()
        .map(|chunk| (value(chunk), chunk.tokens as f64));
    Mean::weighted(weighted).widened(resolution.unwrap_or(0.0))
}

pub fn chunk_resamples(chunks: usize, protocol: Protocol) -> Resamples {
    protocol.resamples(chunks, "chunks")
}

/// The same mean on each resampling of the chunks.
pub fn resampled_mean(
    resamples: &Resamples,
    chunks: &[ChunkSummary],
    value: fn(&ChunkSummary) -> f64,
) -> Replicated {
    let sum_and_tokens = |chunk: &ChunkSummary| {
        let tokens = chunk.tokens as f64;
        (value(chunk) * tokens, tokens)
    };
    resamples.ratio(&chunks.iter().map(sum_and_tokens).collect::<Vec<_>>())
}
