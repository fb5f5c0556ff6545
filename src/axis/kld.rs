//! The KLD axis: divergence, perplexity and agreement on the corpus.

use super::{Basis, kld_breakdown};
use crate::backend::CorpusScores;
use crate::disk::digest;
use crate::record::{ChunkFigures, ChunkValues, Kld, Percentile, Printed, kld_score};
use crate::stats::Estimate;
use crate::stats::bootstrap::Resamples;
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// Those that llama-perplexity prints, and the quartiles.
const PERCENTILES: [f64; 13] = [
    0.0, 0.1, 1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.9, 100.0,
];

/// `parts` holds each passage's chunk indices with its scores, in any order.
pub fn summarise(
    parts: Vec<(Vec<usize>, CorpusScores)>,
    planned: usize,
    basis: Basis,
) -> Result<Kld> {
    let mut chunks = Vec::new();
    for (indices, scores) in parts {
        match scores {
            CorpusScores::Tokens(scores) => chunks.extend(indices.into_iter().zip(scores)),
            CorpusScores::Summary {
                figures,
                chunks,
                resolution,
            } => {
                return from_summary(figures, chunks, resolution, planned, basis);
            }
        }
    }
    chunks.sort_by_key(|(index, _)| *index);
    from_tokens(&chunks, planned, basis)
}

fn delta_p(token: &Comparison) -> f64 {
    token.candidate_log_prob.exp() - token.reference_log_prob.exp()
}

fn from_tokens(chunks: &[(usize, Vec<Comparison>)], planned: usize, basis: Basis) -> Result<Kld> {
    let per_chunk = chunks.iter().map(|(index, tokens)| {
        let mean = |value: fn(&Comparison) -> f64| {
            tokens.iter().map(value).sum::<f64>() / tokens.len() as f64
        };
        ChunkValues {
            chunk: *index,
            tokens_hash: digest::of_tokens(&basis.material.chunks[*index].tokens),
            tokens: tokens.len(),
            kld: mean(|token| token.kld),
            nll: mean(|token| -token.candidate_log_prob),
            nll_reference: mean(|token| -token.reference_log_prob),
            nll_reference_clipped: None,
            same_top_pct: mean(|token| {
                if token.reference_top == token.candidate_top {
                    100.0
                } else {
                    0.0
                }
            }),
            mean_square_dp: mean(|token| delta_p(token).powi(2)),
            max_kld: tokens.iter().map(|token| token.kld).reduce(f64::max),
        }
    });
    let resamples = Resamples::new(chunks.len(), basis.settings.seed, "chunks");
    let values = |value: fn(&Comparison) -> f64| {
        chunks
            .iter()
            .map(|(_, tokens)| tokens.iter().map(value).collect())
            .collect::<Vec<Vec<f64>>>()
    };
    let percentiles = |values: &[Vec<f64>], [least, most]: [f64; 2]| {
        let estimates = resamples
            .quantiles(values, &PERCENTILES.map(|pct| pct / 100.0))
            .into_iter()
            .zip(PERCENTILES);
        // Resampling can never pass the extremes, so it says nothing about them.
        let bounded = estimates.map(|(estimate, pct)| Percentile {
            pct,
            estimate: if pct == 0.0 || pct == 100.0 {
                Estimate::bare(estimate.value)
            } else {
                estimate.map(|value| value.clamp(least, most))
            },
        });
        bounded.collect()
    };
    let shifts = values(|token| 100.0 * delta_p(token));
    let tails = Tails {
        kld: percentiles(&values(|token| token.kld), [0.0, f64::MAX]),
        delta_p: percentiles(&shifts, [-100.0, 100.0]),
        mean_delta_p: Mean::ratio(
            shifts
                .iter()
                .map(|chunk| (chunk.iter().sum(), chunk.len() as f64)),
        )
        .symmetric()
        .with_ends_within(-100.0, 100.0),
    };
    Ok(Kld {
        breakdown: Some(kld_breakdown::breakdown(chunks, basis)),
        per_token: basis
            .settings
            .per_token
            .then(|| kld_breakdown::per_token(chunks, basis)),
        ..assemble(per_chunk.collect(), tails, None, planned, basis)?
    })
}

/// Values stay as llama-perplexity printed them, and the intervals come from its rows. Only the reference's
/// perplexity is its own run's, since the one printed beside the candidate's is clipped.
fn from_summary(
    figures: BTreeMap<String, Printed>,
    per_chunk: Vec<ChunkValues>,
    resolution: f64,
    planned: usize,
    basis: Basis,
) -> Result<Kld> {
    let printed = |label: &str| {
        figures
            .get(label)
            .map(|figure| figure.value)
            .with_context(|| format!("llama-perplexity printed no `{label}`"))
    };
    let percentiles = |of: &str| {
        PERCENTILES
            .iter()
            .filter_map(|&pct| {
                let name = [(0.0, "Minimum"), (50.0, "Median"), (100.0, "Maximum")]
                    .iter()
                    .find(|named| named.0 == pct)
                    .map_or(format!("{pct:.1}%"), |named| named.1.into());
                Some(Percentile {
                    pct,
                    estimate: Estimate::bare(printed(&format!("{name} {of}")).ok()?),
                })
            })
            .collect()
    };
    let tails = Tails {
        kld: percentiles("KLD"),
        delta_p: percentiles("Δp"),
        mean_delta_p: Estimate::bare(printed("Mean Δp")?),
    };
    let mean = Mean {
        value: printed("Mean KLD")?,
        ..ChunkFigures::of(&per_chunk, Some(resolution), basis.scores()).mean
    }
    .multiplicative();
    let mut kld = assemble(per_chunk, tails, Some(resolution), planned, basis)?;
    let summaries = [
        (&mut kld.ppl, "Mean PPL(Q)"),
        (&mut kld.same_top_pct, "Same top p"),
        (&mut kld.rms_dp_pct, "RMS Δp"),
    ];
    for (estimate, label) in summaries {
        let value = printed(label)?;
        *estimate = Estimate { value, ..*estimate }.reaching(value, value);
    }
    Ok(Kld {
        mean,
        score: mean.map(kld_score),
        printed: Some(figures),
        ..kld
    })
}

struct Tails {
    kld: Vec<Percentile>,
    delta_p: Vec<Percentile>,
    mean_delta_p: Estimate,
}

fn assemble(
    per_chunk: Vec<ChunkValues>,
    tails: Tails,
    resolution: Option<f64>,
    planned: usize,
    basis: Basis,
) -> Result<Kld> {
    let figures = ChunkFigures::of(&per_chunk, resolution, basis.scores());
    let at = |pct: f64| {
        tails
            .kld
            .iter()
            .find(|found| found.pct == pct)
            .map(|found| found.estimate)
            .context("a percentile is missing")
    };
    let runs = || {
        per_chunk
            .iter()
            .flat_map(|chunk| &basis.material.chunks[chunk.chunk].scored)
    };
    let mean = figures.mean.multiplicative();
    Ok(Kld {
        chunks: per_chunk.len(),
        chunks_planned: planned,
        tokens: per_chunk.iter().map(|chunk| chunk.tokens).sum(),
        stopped_early: per_chunk.len() < planned,
        depth: [
            runs().map(|run| run.positions.start).min().unwrap_or(0),
            runs().map(|run| run.positions.end - 1).max().unwrap_or(0),
        ],
        mean,
        floor_multiple: None,
        score: mean.map(kld_score),
        median: at(50.0)?,
        p90: at(90.0).ok(),
        p99: at(99.0)?,
        p999: at(99.9)?,
        max: at(100.0)?,
        ppl: figures.ppl,
        ppl_reference: figures.ppl_reference,
        ppl_ratio: figures.ppl_ratio,
        same_top_pct: figures.same_top_pct,
        mean_dp_pct: tails.mean_delta_p,
        rms_dp_pct: figures.rms_dp_pct,
        percentiles: tails.kld,
        dp_percentiles_pct: tails.delta_p,
        breakdown: None,
        resolution,
        printed: None,
        per_chunk,
        per_token: None,
    })
}
