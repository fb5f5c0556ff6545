//! `--json-out`: one candidate in the Python REFRACT's report layout, with its formula for the trajectory.

use crate::axis::perturb::Change;
use crate::record::{Band, Candidate, Needle, Perturbation, Record, Trajectory};
use crate::stats::median;
use serde_json::{Value, json};

/// The least composite that an identical rerun of the reference may have.
pub const FLOOR_MIN: f64 = 99.5;

/// `rerun` is the composite of the reference against an identical rerun of itself.
pub fn report(
    record: &Record,
    candidate: &Candidate,
    rerun: Option<f64>,
    diagnosis: &[String],
) -> Value {
    let kld = candidate.kld.ok().map(|kld| json!({
        "score": kld.score.value, "mean_kld": kld.mean.value, "ppl": kld.ppl.value, "rms_dp_pct": kld.rms_dp_pct.value,
        "same_topp_pct": kld.same_top_pct.value, "base_path": null, "chunks": kld.chunks, "ctx": record.settings.ctx,
        "is_self_reference": candidate.label == record.reference.label,
        "corpus": record.provenance.corpus.as_ref().map(|corpus| json!({
            "path": corpus.name, "size_bytes": null, "sha256_head": null, "sha256_head_bytes": null,
        })),
    }));
    let found = [
        (
            "gtm",
            "How long greedy answers agree with the reference's.",
            candidate
                .trajectory
                .ok()
                .and_then(|trajectory| gtm(trajectory, record.settings.n_predict)),
        ),
        (
            "kld",
            "How far the next-token distribution is from the reference's.",
            kld,
        ),
        (
            "rniah",
            "Retrieval from a long context, against the reference's.",
            candidate.needle.ran().map(rniah),
        ),
        (
            "plad",
            "Steadiness under small changes to a prompt, against the reference's.",
            candidate.perturbation.ran().map(plad),
        ),
    ];
    let (mut axes, mut detail, mut scores) = (json!({}), json!({}), Vec::new());
    for (name, description, axis) in found {
        let score = axis.as_ref().and_then(|axis| axis["score"].as_f64());
        detail[format!("{name}_score")] = score.into();
        scores.extend(score);
        if let Some(mut axis) =
            axis.or(matches!(name, "gtm" | "kld").then(|| json!({ "score": null })))
        {
            (axis["band"], axis["skipped"], axis["description"]) = (
                score
                    .map_or("skipped", |score| Band::of(score).name())
                    .into(),
                score.is_none().into(),
                description.into(),
            );
            axes[name] = axis;
        }
    }
    (
        detail["floor_score"],
        detail["floor_ok"],
        detail["floor_min"],
        detail["notes"],
    ) = (
        rerun.into(),
        rerun.map(|score| score >= FLOOR_MIN).into(),
        FLOOR_MIN.into(),
        json!(record.warnings),
    );
    let composite = (!scores.is_empty())
        .then(|| scores.len() as f64 / scores.iter().map(|score| score.recip()).sum::<f64>());
    let summary = composite.map_or("No axis has a score.", |composite| {
        match Band::of(composite) {
            Band::Excellent => "Close to the reference, taken over the axes that ran.",
            Band::Pass => "Some drift from the reference.",
            Band::Degraded => "Clear drift from the reference; check it on your own work.",
            Band::Fail => "Far from the reference.",
        }
    });
    let effective = candidate.effective.clone().unwrap_or_default();
    json!({
        "schema": "refract.report.v0.3.1", "framework_version": format!("refract-harness {}", record.provenance.refract),
        "environment": {
            "backend": record.settings.backend, "model": effective.model_path, "llama_cpp_bin_dir": null,
            "llama_cpp_commit": effective.build,
        },
        "repro_command": record.provenance.command, "timestamp": record.provenance.created.trim_end_matches('Z'),
        "score_direction": "higher_is_better", "score_range": [0, 100], "model": effective.model_path,
        "reference": record.reference.label, "candidate": candidate.label, "composite": composite,
        "band": composite.map(|composite| Band::of(composite).name()), "summary": summary,
        "diagnosis": diagnosis,
        "composite_detail": detail, "axes": axes, "extras": {},
    })
}

fn gtm(trajectory: &Trajectory, n_predict: usize) -> Option<Value> {
    let pairs: Vec<_> = trajectory
        .per_prompt
        .iter()
        .map(|prompt| Some((prompt, prompt.free_answer.as_ref()?)))
        .collect::<Option<_>>()?;
    let per_prompt: Vec<Value> = pairs.iter().map(|(prompt, own)| {
        let matched = own.agreeing_steps == own.steps && own.steps == prompt.reference_steps;
        let rest = prompt.divergence.as_ref().map_or(String::new(), |found| format!("{}{}", found.reference_token, found.reference_rest));
        json!({
            "id": prompt.id, "category": prompt.category, "prompt": prompt.prompt,
            "ref": format!("{}{rest}", prompt.agreed_text), "cand": own.text,
            "first_divergence": (!matched).then_some(own.agreeing_steps), "prefix_agreement_length": own.agreeing_steps,
            "cand_length": own.steps, "ref_length": prompt.reference_steps, "matched": matched,
        })
    }).collect();
    let all = |key: &str| {
        per_prompt
            .iter()
            .filter_map(|prompt| prompt[key].as_f64())
            .collect::<Vec<f64>>()
    };
    let mean = |key: &str| all(key).iter().sum::<f64>() / per_prompt.len() as f64;
    let (diverged, agreeing, length) = (
        all("first_divergence"),
        mean("prefix_agreement_length"),
        mean("cand_length"),
    );
    Some(json!({
        "score": if length > 0.0 { 100.0 * agreeing / length } else { 0.0 },
        "full_match_rate": 1.0 - diverged.len() as f64 / per_prompt.len() as f64,
        "median_first_divergence": (!diverged.is_empty()).then(|| median(diverged.clone())),
        "mean_prefix_agreement_length": agreeing, "mean_cand_length": length, "mean_ref_length": mean("ref_length"),
        "n_prompts": per_prompt.len(), "n_tokens_each": n_predict, "per_prompt": per_prompt, "notes": [],
    }))
}

fn rniah(needle: &Needle) -> Value {
    let cells: Vec<Value> = needle.cells.iter().map(|cell| (cell, cell.tally())).filter(|(_, tally)| tally.2 > 0).map(|(cell, (hits, reference, trials))| {
        let share = |count: usize| count as f64 / trials as f64;
        json!({
            "length": cell.length, "position": cell.depth_pct / 100.0, "n_trials": trials, "base_acc": share(reference),
            "cand_acc": share(hits), "degradation": share(reference.saturating_sub(hits)), "base_hits": reference, "cand_hits": hits,
        })
    }).collect();
    json!({
        "score": needle.score.map(|score| score.value), "n_cells": cells.len(), "cells": cells, "skipped_cells": [],
        "needle": null, "password_keyword": null, "confidence": if needle.score.is_some() { "ok" } else { "low" },
        "base_acc_avg": needle.reference_accuracy_pct.value / 100.0, "notes": Vec::from_iter(&needle.reason),
    })
}

fn plad(perturbation: &Perturbation) -> Value {
    let name = |change: Change| ["typo", "case", "punct", "paraphrase"][change as usize];
    let by_change = Change::ALL.map(|change| {
        let scores: Vec<f64> = perturbation
            .pairs
            .iter()
            .filter(|pair| pair.change == change)
            .map(|pair| pair.score())
            .collect();
        (
            name(change),
            (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64),
        )
    });
    let per_prompt = perturbation.pairs.iter().map(|pair| {
        json!({
            "prompt_id": pair.id, "perturbation": name(pair.change), "perturbed_prompt": pair.perturbed,
            "ref_drift": pair.reference_drift, "cand_drift": pair.drift,
            "excess_drift": (pair.drift - pair.reference_drift).max(0.0), "plad_pp": pair.score(),
        })
    });
    json!({
        "score": perturbation.score.map(|score| score.value), "per_perturbation_score": by_change.into_iter().collect::<Value>(),
        "per_prompt": per_prompt.collect::<Value>(), "n_prompts": (perturbation.pairs.len() + perturbation.skipped) / Change::ALL.len(),
        "n_perturbations": Change::ALL.len(), "notes": Vec::from_iter(&perturbation.reason),
    })
}
