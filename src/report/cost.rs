//! What a variant costs, in words for someone who has never heard of KLD.

use super::footprint::Savings;
use crate::axis::sampled::Sampled;
use crate::document::{ONE_DECIMAL, TWO_DIGITS};
use crate::record::Candidate;

/// From this share on, "1 time in 2" would be too coarse.
const LEAST_PCT_AS_SHARE: f64 = 20.0;

/// Follows its name: what it saves, if anything, and what it costs.
pub fn with_saving(candidate: &Candidate, savings: &Savings) -> String {
    match savings.in_words(candidate) {
        Some(saving) => format!("{saving}, and {}", in_words(candidate)),
        None => in_words(candidate),
    }
}

/// Follows its name, as in `picks another token 1 time in 140 (KLD 0.00022)`.
pub fn in_words(candidate: &Candidate) -> String {
    let mut clauses = Vec::from_iter(on_tokens(candidate));
    if clauses.is_empty() {
        let score = candidate
            .composite
            .map(|composite| ONE_DECIMAL(composite.value));
        clauses.extend(
            score.map(|score| format!("scores {score} of 100 for likeness to the reference")),
        );
    }
    if let Some(paired) = candidate.paired_answers() {
        clauses.push(format!(
            "flips {} of {} answers ({} to wrong, {} to right)",
            paired.flips().count(),
            paired.pairs,
            paired.right_to_wrong,
            paired.wrong_to_right
        ));
    }
    if clauses.is_empty() {
        return "has no score on any axis".into();
    }
    clauses.join("; it ")
}

fn on_tokens(candidate: &Candidate) -> Option<String> {
    if let Some(kld) = candidate.kld() {
        let choice = other_tokens(kld.same_top_pct.value);
        return Some(format!("{choice} (KLD {})", TWO_DIGITS(kld.mean.value)));
    }
    let sampled = candidate.sampled()?;
    let matching = sampled.same_top_pct.or(sampled.greedy_match_pct);
    match (
        matching.map(|pct| other_tokens(pct.value)),
        divergence(sampled),
    ) {
        (Some(choice), Some(divergence)) => Some(format!("{choice} ({divergence})")),
        (choice, divergence) => choice.or(divergence.map(|words| format!("has a {words}"))),
    }
}

fn divergence(sampled: &Sampled) -> Option<String> {
    if let Some(kld) = sampled.reverse_kld {
        return Some(format!("reverse KLD of {}", TWO_DIGITS(kld.value)));
    }
    let bound = sampled.reverse_kld_lower_bound?;
    Some(format!(
        "reverse KLD of at least {}",
        TWO_DIGITS(bound.value)
    ))
}

fn other_tokens(same_pct: f64) -> String {
    let other_pct = 100.0 - same_pct;
    if other_pct < 1e-9 {
        "picked the reference's token wherever it was measured".into()
    } else if other_pct >= LEAST_PCT_AS_SHARE {
        format!("picks another token {other_pct:.0}% of the time")
    } else {
        format!(
            "picks another token 1 time in {}",
            roughly(100.0 / other_pct)
        )
    }
}

/// A whole number with two digits that count.
fn roughly(number: f64) -> f64 {
    let unit = 10f64.powf(number.log10().floor() - 1.0).max(1.0);
    (number / unit).round() * unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_of_other_tokens_reads_as_odds() {
        assert_eq!(other_tokens(99.3), "picks another token 1 time in 140");
        assert_eq!(other_tokens(87.0), "picks another token 1 time in 8");
        assert_eq!(other_tokens(40.4), "picks another token 60% of the time");
    }
}
