//! A candidate's figures as today's protocol gives them, from its own per-chunk and per-prompt values.

use super::{Axis, Band, Candidate, ChunkFigures, Kld, Scores, kld_score, pairing};
use crate::stats::Estimate;
use std::collections::HashSet;

/// Equal units count once, and intervals are today's. `floor` must have been restated already.
pub fn restated(candidate: &Candidate, floor: Option<&Candidate>, seed: u64) -> Candidate {
    let scores = Scores::current(seed);
    let mut candidate = candidate.clone();
    if let Axis::Ok(kld) = &mut candidate.kld {
        restate_kld(kld, scores);
        if let Some(floor) = floor.and_then(|floor| floor.kld.ok()) {
            kld.floor_multiple = pairing::floor_multiple(kld, floor);
        }
    }
    if let Axis::Ok(trajectory) = &mut candidate.trajectory {
        keep_firsts(&mut trajectory.per_prompt, |prompt| {
            prompt.tokens_hash.clone()
        });
        trajectory.score = scores.trajectory(&trajectory.per_prompt);
        trajectory.mean_kld = Scores::decode_kld(&trajectory.per_prompt);
    }
    if let Axis::Ok(needle) = &mut candidate.needle {
        for cell in &mut needle.cells {
            keep_firsts(&mut cell.trials, |trial| trial.code.clone());
        }
        needle.score = Some(scores.needle(&needle.cells));
    }
    if let Axis::Ok(perturbation) = &mut candidate.perturbation {
        keep_firsts(&mut perturbation.pairs, |pair| pair.perturbed.clone());
        perturbation.score = Some(scores.perturbation(&perturbation.pairs));
    }
    candidate.composite = scores.composite(&candidate);
    candidate.band = candidate
        .composite
        .map(|composite| Band::of(composite.value));
    candidate
}

fn keep_firsts<T>(units: &mut Vec<T>, identity: fn(&T) -> String) {
    let mut seen = HashSet::new();
    units.retain(|unit| seen.insert(identity(unit)));
}

fn restate_kld(kld: &mut Kld, scores: Scores) {
    let stated = kld.per_chunk.len();
    keep_firsts(&mut kld.per_chunk, |chunk| chunk.tokens_hash.clone());
    let repeats = stated - kld.per_chunk.len();
    let figures = ChunkFigures::of(&kld.per_chunk, kld.resolution, scores);
    let summaries = [
        (&mut kld.ppl, figures.ppl),
        (&mut kld.ppl_reference, figures.ppl_reference),
        (&mut kld.ppl_ratio, figures.ppl_ratio),
        (&mut kld.same_top_pct, figures.same_top_pct),
        (&mut kld.rms_dp_pct, figures.rms_dp_pct),
    ];
    for (stored, today) in summaries {
        // llama-perplexity's summary has more digits than its rows, so a value stays where it can.
        let value = if repeats == 0 {
            stored.value
        } else {
            today.value
        };
        *stored = Estimate { value, ..today }.reaching(value, value);
    }
    if repeats == 0 {
        return;
    }
    kld.chunks -= repeats;
    kld.chunks_planned -= repeats;
    kld.tokens = kld.per_chunk.iter().map(|chunk| chunk.tokens).sum();
    kld.mean = figures.mean.multiplicative();
    kld.score = kld.mean.map(kld_score);
    // Percentiles cannot be taken again, and their intervals are far too narrow if most chunks were repeats.
    if 2 * repeats >= stated {
        let named = [&mut kld.median, &mut kld.p99, &mut kld.p999]
            .into_iter()
            .chain(&mut kld.p90);
        for percentile in named.chain(
            kld.percentiles
                .iter_mut()
                .map(|listed| &mut listed.estimate),
        ) {
            percentile.ci95 = None;
        }
    }
}
