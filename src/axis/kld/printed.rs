//! llama-perplexity's summary, under its labels and by its formulas, for a side that it ran.
//!
//! The program sees only a piece of the corpus at a time, so it cannot print this itself.

use super::Kld;
use super::summary::{ScoredChunk, delta_p, same_top_pct};
use crate::backend::Printed;
use crate::backend::programs::base_file::CLIP_RANGE;
use crate::stats::interval::Mean;
use crate::stats::sketch::Comparison;
use std::collections::BTreeMap;

/// It prints no quartiles of KLD.
const UNPRINTED_KLD_PERCENTILES: [f64; 2] = [25.0, 75.0];

/// Adds what records of this backend have beside the usual figures.
pub(super) fn add_to(kld: &mut Kld, chunks: &[ScoredChunk]) {
    for (summary, chunk) in kld.per_chunk.iter_mut().zip(chunks) {
        summary.nll_reference_clipped = Some(chunk.mean(clipped_reference_loss));
    }
    let tokens = Vec::from_iter(chunks.iter().flat_map(|chunk| &chunk.tokens));
    let mut figures = means(&tokens);
    figures.extend(percentiles(kld));
    kld.printed = Some(figures);
}

/// As a base file has it.
fn clipped_reference_loss(token: &Comparison) -> f64 {
    let clip = f64::from(token.confidence).ln() - CLIP_RANGE;
    -token.reference_log_prob.max(clip)
}

/// Its ± takes tokens to be independent.
fn printed(mean: Mean) -> Printed {
    Printed {
        value: mean.value,
        standard_error: mean.standard_error,
    }
}

fn exponential(mean: Mean) -> Printed {
    let value = mean.value.exp();
    Printed {
        value,
        standard_error: mean.standard_error.map(|error| value * error),
    }
}

fn means(tokens: &[&Comparison]) -> BTreeMap<String, Printed> {
    let mean =
        |value: &dyn Fn(&Comparison) -> f64| Mean::of(tokens.iter().map(|token| value(token)));
    let loss = mean(&|token| -token.candidate_log_prob);
    let base_loss = mean(&clipped_reference_loss);
    let log_ratio = mean(&|token| -token.candidate_log_prob - clipped_reference_loss(token));
    let ppl = loss.value.exp();
    let base_ppl = base_loss.value.exp();
    let difference = Printed {
        value: ppl - base_ppl,
        ..printed(mean(&|token| {
            -ppl * token.candidate_log_prob - base_ppl * clipped_reference_loss(token)
        }))
    };
    let square_dp = mean(&|token| (100.0 * delta_p(token)).powi(2));
    let rms_dp = Printed {
        value: square_dp.value.sqrt(),
        standard_error: square_dp
            .standard_error
            .filter(|_| square_dp.value > 0.0)
            .map(|error| error / (2.0 * square_dp.value.sqrt())),
    };

    let mut figures = vec![
        (
            "Final estimate",
            exponential(mean(&|token| -token.reference_log_prob)),
        ),
        ("Mean PPL(Q)", exponential(loss)),
        ("Mean PPL(base)", exponential(base_loss)),
        ("Mean ln(PPL(Q)/PPL(base))", printed(log_ratio)),
        ("Mean PPL(Q)/PPL(base)", exponential(log_ratio)),
        ("Mean PPL(Q)-PPL(base)", difference),
        ("Mean KLD", printed(mean(&|token| token.kld))),
        ("Mean Δp", printed(mean(&|token| 100.0 * delta_p(token)))),
        ("RMS Δp", rms_dp),
        ("Same top p", printed(mean(&same_top_pct))),
    ];
    if let Some(correlation) = correlation_pct(loss, base_loss, log_ratio) {
        figures.push(("Cor(ln(PPL(Q)), ln(PPL(base)))", bare(correlation)));
    }
    // JSON has no infinity, which a destroyed model's perplexity can reach.
    figures.retain(|(_, figure)| (figure.value + figure.standard_error.unwrap_or(0.0)).is_finite());
    figures
        .into_iter()
        .map(|(label, figure)| (label.into(), figure))
        .collect()
}

/// Of two quantities, from their errors and that of their difference.
fn correlation_pct(first: Mean, second: Mean, difference: Mean) -> Option<f64> {
    let first = first.standard_error?;
    let second = second.standard_error?;
    let covariance = (first * first + second * second - difference.standard_error?.powi(2)) / 2.0;
    Some(100.0 * covariance / (first * second))
}

fn bare(value: f64) -> Printed {
    Printed {
        value,
        standard_error: None,
    }
}

fn percentiles(kld: &Kld) -> Vec<(String, Printed)> {
    let of_kld = kld
        .percentiles
        .iter()
        .filter(|each| !UNPRINTED_KLD_PERCENTILES.contains(&each.pct));
    let of_kld = of_kld.map(|percentile| ("KLD", percentile));
    let of_dp = kld
        .dp_percentiles_pct
        .iter()
        .map(|percentile| ("Δp", percentile));

    let mut figures = Vec::new();
    for (quantity, percentile) in of_kld.chain(of_dp) {
        let label = match percentile.pct {
            0.0 => format!("Minimum {quantity}"),
            50.0 => format!("Median {quantity}"),
            100.0 => format!("Maximum {quantity}"),
            pct => format!("{pct:.1}% {quantity}"),
        };
        figures.push((label, bare(percentile.estimate.value)));
    }
    figures
}
