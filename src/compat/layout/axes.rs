//! Each axis with their names, and for the trajectory with their formula.

use crate::axis::needle::{Needle, Tally};
use crate::axis::perturbation::{Change, Perturbation, PerturbedPair};
use crate::axis::trajectory::{FreeAnswer, PromptValues, Trajectory};
use crate::record::{Candidate, Record};
use crate::stats::median;
use serde_json::{Value, json};

pub fn kld(record: &Record, candidate: &Candidate) -> Option<Value> {
    let kld = candidate.results.kld.ok()?;
    let corpus = record.provenance.corpus.as_ref().map(|corpus| {
        json!({
            "path": corpus.name,
            "size_bytes": null,
            "sha256_head": null,
            "sha256_head_bytes": null,
        })
    });
    Some(json!({
        "score": kld.score.value,
        "mean_kld": kld.mean.value,
        "ppl": kld.ppl.value,
        "rms_dp_pct": kld.rms_dp_pct.value,
        "same_topp_pct": kld.same_top_pct.value,
        "base_path": null,
        "chunks": kld.chunks,
        "ctx": record.settings.ctx,
        "is_self_reference": candidate.label == record.reference.label,
        "corpus": corpus,
    }))
}

/// A prompt with the candidate's own answer to it.
struct Answered<'a> {
    prompt: &'a PromptValues,
    own: &'a FreeAnswer,
}

impl Answered<'_> {
    fn first_divergence(&self) -> Option<usize> {
        let Self { prompt, own } = self;
        let is_match = own.agreeing_steps == own.steps && own.steps == prompt.reference_steps;
        (!is_match).then_some(own.agreeing_steps)
    }

    fn to_json(&self) -> Value {
        let Self { prompt, own } = self;
        let mut reference_text = prompt.agreed_text.clone();
        if let Some(divergence) = &prompt.divergence {
            reference_text += &divergence.reference_token;
            reference_text += &divergence.reference_rest;
        }
        json!({
            "id": prompt.id,
            "category": prompt.category,
            "prompt": prompt.prompt,
            "ref": reference_text,
            "cand": own.text,
            "first_divergence": self.first_divergence(),
            "prefix_agreement_length": own.agreeing_steps,
            "cand_length": own.steps,
            "ref_length": prompt.reference_steps,
            "matched": self.first_divergence().is_none(),
        })
    }
}

/// `None` unless the candidate answered freely, since their score divides by its answers' length.
pub fn gtm(trajectory: &Trajectory, n_predict: usize) -> Option<Value> {
    let mut answers = Vec::new();
    for prompt in &trajectory.per_prompt {
        answers.push(Answered {
            prompt,
            own: prompt.free_answer.as_ref()?,
        });
    }
    let prompts = answers.len() as f64;
    let mean =
        |steps: fn(&Answered) -> usize| answers.iter().map(steps).sum::<usize>() as f64 / prompts;
    let agreeing = mean(|answer| answer.own.agreeing_steps);
    let length = mean(|answer| answer.own.steps);
    let divergences = answers.iter().filter_map(Answered::first_divergence);
    let divergences: Vec<f64> = divergences.map(|step| step as f64).collect();
    Some(json!({
        "score": if length > 0.0 { 100.0 * agreeing / length } else { 0.0 },
        "full_match_rate": 1.0 - divergences.len() as f64 / prompts,
        "median_first_divergence": (!divergences.is_empty()).then(|| median(divergences)),
        "mean_prefix_agreement_length": agreeing,
        "mean_cand_length": length,
        "mean_ref_length": mean(|answer| answer.prompt.reference_steps),
        "n_prompts": answers.len(),
        "n_tokens_each": n_predict,
        "per_prompt": answers.iter().map(Answered::to_json).collect::<Value>(),
        "notes": [],
    }))
}

pub fn rniah(needle: &Needle) -> Value {
    let mut cells = Vec::new();
    for cell in &needle.cells {
        let tally @ Tally {
            hits,
            reference_hits,
            trials,
        } = cell.tally();
        if trials == 0 {
            continue;
        }
        cells.push(json!({
            "length": cell.length,
            "position": cell.depth_pct / 100.0,
            "n_trials": trials,
            "base_acc": reference_hits as f64 / trials as f64,
            "cand_acc": hits as f64 / trials as f64,
            "degradation": tally.lost_share(),
            "base_hits": reference_hits,
            "cand_hits": hits,
        }));
    }
    json!({
        "score": needle.score.map(|score| score.value),
        "n_cells": cells.len(),
        "cells": cells,
        "skipped_cells": [],
        "needle": null,
        "password_keyword": null,
        "confidence": if needle.score.is_some() { "ok" } else { "low" },
        "base_acc_avg": needle.reference_accuracy_pct.value / 100.0,
        "notes": Vec::from_iter(&needle.reason),
    })
}

fn their_name(change: Change) -> &'static str {
    match change {
        Change::Typo => "typo",
        Change::Case => "case",
        Change::Punctuation => "punct",
        Change::Synonym => "paraphrase",
    }
}

fn pair_to_json(pair: &PerturbedPair) -> Value {
    json!({
        "prompt_id": pair.id,
        "perturbation": their_name(pair.change),
        "perturbed_prompt": pair.perturbed,
        "ref_drift": pair.reference_drift,
        "cand_drift": pair.drift,
        "excess_drift": pair.excess_drift(),
        "plad_pp": pair.score(),
    })
}

pub fn plad(perturbation: &Perturbation) -> Value {
    let mut by_change = json!({});
    for change in Change::ALL {
        let scores: Vec<f64> = perturbation
            .pairs_with(change)
            .map(PerturbedPair::score)
            .collect();
        let mean = (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64);
        by_change[their_name(change)] = json!(mean);
    }
    let attempted = perturbation.pairs.len() + perturbation.skipped;
    json!({
        "score": perturbation.score.map(|score| score.value),
        "per_perturbation_score": by_change,
        "per_prompt": perturbation.pairs.iter().map(pair_to_json).collect::<Value>(),
        "n_prompts": attempted / Change::ALL.len(),
        "n_perturbations": Change::ALL.len(),
        "notes": Vec::from_iter(&perturbation.reason),
    })
}
