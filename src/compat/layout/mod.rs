//! `--json-out`: one candidate in the Python REFRACT's report layout.

mod axes;

use super::rerun::LEAST_SCORE;
use crate::record::{Band, Candidate, Record};
use serde_json::{Value, json};

/// One of their axes.
struct Section {
    key: &'static str,
    description: &'static str,
    /// `None` for one that their reports leave out.
    body: Option<Value>,
}

impl Section {
    fn score(&self) -> Option<f64> {
        self.body.as_ref()?["score"].as_f64()
    }
}

fn sections(record: &Record, candidate: &Candidate) -> [Section; 4] {
    let results = &candidate.results;
    // Their first two axes are there even when skipped.
    let or_skipped = |body: Option<Value>| Some(body.unwrap_or(json!({ "score": null })));
    let gtm = results
        .trajectory
        .ok()
        .and_then(|trajectory| axes::gtm(trajectory, record.settings.n_predict));
    [
        Section {
            key: "gtm",
            description: "How long greedy answers agree with the reference's.",
            body: or_skipped(gtm),
        },
        Section {
            key: "kld",
            description: "How far the next-token distribution is from the reference's.",
            body: or_skipped(axes::kld(record, candidate)),
        },
        Section {
            key: "rniah",
            description: "Retrieval from a long context, against the reference's.",
            body: results.needle.ran().map(axes::rniah),
        },
        Section {
            key: "plad",
            description: "Steadiness under small changes to a prompt, against the reference's.",
            body: results.perturbation.ran().map(axes::plad),
        },
    ]
}

/// Of a run's first candidate. `rerun` is the composite of the reference against a rerun of itself.
pub fn report(record: &Record, rerun: Option<f64>, diagnosis: Option<String>) -> Value {
    let candidate = &record.candidates[0];
    let sections = sections(record, candidate);
    let composite = composite(&sections);
    let band = composite.map(Band::of);
    let effective = candidate.effective.clone().unwrap_or_default();
    json!({
        "schema": "refract.report.v0.3.1",
        "framework_version": format!("refract-harness {}", record.provenance.refract),
        "environment": {
            "backend": record.settings.backend,
            "model": effective.model_path,
            "llama_cpp_bin_dir": null,
            "llama_cpp_commit": effective.build,
        },
        "repro_command": record.provenance.command,
        "timestamp": record.provenance.created.trim_end_matches('Z'),
        "score_direction": "higher_is_better",
        "score_range": [0, 100],
        "model": effective.model_path,
        "reference": record.reference.label,
        "candidate": candidate.label,
        "composite": composite,
        "band": band,
        "summary": summary(band),
        "diagnosis": Vec::from_iter(diagnosis),
        "composite_detail": composite_detail(&sections, rerun, &record.warnings),
        "axes": by_key(sections),
        "extras": {},
    })
}

/// The harmonic mean of their scores, whose trajectory formula is not ours.
fn composite(sections: &[Section]) -> Option<f64> {
    let inverses: Vec<f64> = sections
        .iter()
        .filter_map(Section::score)
        .map(f64::recip)
        .collect();
    (!inverses.is_empty()).then(|| inverses.len() as f64 / inverses.iter().sum::<f64>())
}

fn summary(band: Option<Band>) -> &'static str {
    match band {
        None => "No axis has a score.",
        Some(Band::Excellent) => "Close to the reference, taken over the axes that ran.",
        Some(Band::Pass) => "Some drift from the reference.",
        Some(Band::Degraded) => "Clear drift from the reference; check it on your own work.",
        Some(Band::Fail) => "Far from the reference.",
    }
}

fn composite_detail(sections: &[Section], rerun: Option<f64>, warnings: &[String]) -> Value {
    let mut detail = json!({});
    for section in sections {
        detail[format!("{}_score", section.key)] = json!(section.score());
    }
    detail["floor_score"] = json!(rerun);
    detail["floor_ok"] = json!(rerun.map(|score| score >= LEAST_SCORE));
    detail["floor_min"] = json!(LEAST_SCORE);
    detail["notes"] = json!(warnings);
    detail
}

fn by_key(sections: [Section; 4]) -> Value {
    let mut all = json!({});
    for section in sections {
        let score = section.score();
        let Some(mut body) = section.body else {
            continue;
        };
        body["band"] = json!(score.map_or("skipped", |score| Band::of(score).name()));
        body["skipped"] = json!(score.is_none());
        body["description"] = json!(section.description);
        all[section.key] = body;
    }
    all
}
