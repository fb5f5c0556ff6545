//! Reasons to doubt a measurement, each with what to try.

use crate::record::{Axis, Candidate, Retrieval, Trajectory};
use crate::spec::Variant;
use crate::stats::interval::Mean;
use crate::wording::significant;
use std::collections::HashMap;

const HIGHEST_TRUSTED_VARIATION: f64 = 0.75;
const HIGHEST_PLAUSIBLE_PPL: f64 = 200.0;
/// Healthy kernels keep decode-path KLD within a few times corpus KLD, and as steady from step to step.
const SUSPICIOUS_FACTOR: f64 = 10.0;
/// Below this, KLD is rounding noise, whose ratios mean nothing.
const NOISE_KLD: f64 = 1e-4;
const STEPS_COMPARED: usize = 8;

pub fn about_candidate(candidate: &Candidate) -> Vec<String> {
    let mut doubts = Vec::new();
    if let Some(kld) = candidate
        .kld
        .ok()
        .filter(|kld| kld.mean.value > 100.0 * kld.resolution.unwrap_or(0.0))
    {
        let variation = Mean::weighted(
            kld.per_chunk
                .iter()
                .map(|chunk| (chunk.kld, chunk.tokens as f64)),
        )
        .variation();
        doubts.extend(variation.filter(|variation| *variation > HIGHEST_TRUSTED_VARIATION).map(|variation| {
            format!("KLD varies widely between chunks (coefficient of variation {variation:.2}), so its interval may be too narrow; raise --chunks")
        }));
    }
    if let Some(trajectory) = candidate.trajectory.ok() {
        if let Some((decode, corpus)) = trajectory
            .mean_kld
            .zip(candidate.kld.ok().map(|kld| kld.mean))
            && decode.low() > SUSPICIOUS_FACTOR * corpus.high().max(NOISE_KLD)
        {
            doubts.push(format!(
                "decode-path KLD ({}) is far above corpus KLD ({}), as when a kernel is wrong only for single tokens; compare with fa=off or on the CPU",
                significant(decode.value, 3), significant(corpus.value, 3)
            ));
        }
        doubts.extend(jump(trajectory).map(|step| {
            format!("decode-path KLD jumps more than tenfold near step {step} and stays there, as when a kernel goes wrong past some cache size; compare with fa=off or on the CPU")
        }));
    }
    if let Some(needle) = candidate.needle.ran() {
        let errors = needle
            .cells
            .iter()
            .flat_map(|cell| &cell.trials)
            .filter(|trial| [trial.outcome, trial.reference_outcome].contains(&Retrieval::Error))
            .count();
        doubts.extend((errors > 0).then(|| {
            format!(
                "{errors} needle trials ended in an error and count for neither side; the record has each one"
            )
        }));
    }
    if let Axis::Uninformative(needle) = &candidate.needle {
        doubts.extend(
            needle
                .reason
                .iter()
                .map(|reason| format!("the needle axis has no score: {reason}")),
        );
    }
    if let Axis::Uninformative(perturbation) = &candidate.perturbation {
        doubts.extend(
            perturbation
                .reason
                .iter()
                .map(|reason| format!("the perturbation axis has no score: {reason}")),
        );
    }
    doubts
}

/// The step after which KLD stays far above all that came before, by medians, so that one bad token is no jump.
fn jump(trajectory: &Trajectory) -> Option<usize> {
    let klds = trajectory.kld_by_step.as_ref()?;
    let quantile = |values: &[f64], share: f64| {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted[(share * (sorted.len() - 1) as f64) as usize]
    };
    (STEPS_COMPARED..=klds.len().checked_sub(STEPS_COMPARED)?).find(|&step| {
        quantile(&klds[step..step + STEPS_COMPARED], 0.0)
            > SUSPICIOUS_FACTOR * quantile(&klds[step.saturating_sub(64)..step], 0.5).max(NOISE_KLD)
    })
}

pub fn about_reference(candidates: &[Candidate]) -> Option<String> {
    let ppl = candidates
        .iter()
        .find_map(|candidate| candidate.kld.ok())?
        .ppl_reference
        .value;
    (ppl > HIGHEST_PLAUSIBLE_PPL).then(|| format!(
        "the reference's own perplexity is {}, so this text is far from what the model expects and KLD on it may mislead; \
         try conversations as JSONL for an instruction-tuned model, and check the model's conversion", significant(ppl, 4)
    ))
}

/// Different settings that give the very same figures had no effect.
pub fn about_twins(reference: &Variant, cells: &[(&Variant, &Candidate)]) -> Vec<String> {
    // These keys are meant to change nothing.
    let essence = |variant: &Variant| {
        let mut essence = variant.unlabelled();
        essence.placement.ram = None;
        essence
    };
    let (mut seen, mut doubts) = (HashMap::new(), Vec::new());
    for &(variant, candidate) in cells {
        let Some(kld) = candidate.kld.ok() else {
            continue;
        };
        // A setting can act in decoding alone, so every axis that ran must agree.
        let figures = crate::disk::digest::of_value(&(
            &kld.per_chunk,
            candidate
                .trajectory
                .ok()
                .map(|trajectory| &trajectory.per_prompt),
            &candidate.needle,
            &candidate.perturbation,
        ));
        let twin = if candidate.has_the_references_logits() {
            (reference, "the reference")
        } else {
            *seen
                .entry(figures)
                .or_insert((variant, candidate.name.as_str()))
        };
        if essence(twin.0) != essence(variant) {
            doubts.push(format!("{} gives exactly the figures of {}, so what sets them apart had no effect on what was measured", candidate.name, twin.1));
        }
    }
    doubts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::ComparedOn;
    use crate::stats::Estimate;

    #[test]
    fn a_lasting_jump_is_found_and_one_bad_step_is_not() {
        let with = |kld: fn(usize) -> f64| {
            jump(&Trajectory {
                score: Estimate::bare(0.0),
                mean_kld: None,
                floor_multiple: None,
                full_match_pct: Estimate::bare(0.0),
                compared_on: ComparedOn::Tokens,
                agreeing_pct_by_step: Vec::new(),
                kld_by_step: Some((0..64).map(kld).collect()),
                per_prompt: Vec::new(),
            })
        };
        assert_eq!(with(|step| if step >= 40 { 0.5 } else { 0.01 }), Some(40));
        assert_eq!(with(|step| if step == 40 { 5.0 } else { 0.01 }), None);
    }
}
