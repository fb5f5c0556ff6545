//! Loading, pairing and the Pareto front, on records that are put together by hand.

use super::*;
use crate::axis::kld::testing::{assert_close, kld_of, settings};
use crate::axis::{AxisResult, PROTOCOL};
use crate::spec::Variant;
use serde_json::{Value, json};

fn candidate(klds_by_chunk: &[f64]) -> Candidate {
    let mut candidate = Candidate::unmeasured(&Variant::default());
    candidate.results.kld = AxisResult::Ok(kld_of(klds_by_chunk));
    candidate.add_composite(Protocol::current(settings().seed));
    candidate
}

fn record_of(candidate: Candidate) -> Record {
    let provenance = json!({
        "refract": "0", "created": "", "command": "", "environment": {}, "chunk_passes": 0,
        "model": {
            "name": "m", "sha256": "", "architecture": "", "parameters": 1, "quantized": false,
        },
    });
    Record {
        schema: SCHEMA.into(),
        protocol: PROTOCOL,
        provenance: serde_json::from_value(provenance).unwrap(),
        settings: settings(),
        reference: Reference {
            label: RecordedSpec::of(&Variant::default()),
            name: "reference".into(),
            effective: None,
            speed: None,
        },
        floor: None,
        candidates: vec![candidate],
        verdict: None,
        quantize: None,
        warnings: Vec::new(),
    }
}

fn sound_json() -> Value {
    json!(record_of(candidate(&[0.1, 0.2, 0.3, 0.6])))
}

#[test]
fn a_sound_record_opens_as_it_was_saved() {
    let opened = parse(&sound_json().to_string()).unwrap();
    assert_eq!(json!(opened), sound_json());
    assert_close(opened.candidates[0].loss(), 0.3);
}

#[test]
fn an_edited_figure_is_refused_by_name() {
    let edits = [
        ("/kld/mean/value", json!(0.01), "`kld.mean`"),
        ("/kld/per_chunk/3/kld", json!(0.1), "`kld.mean`"),
        ("/kld/ppl_ratio/value", json!(1.0), "`kld.ppl_ratio`"),
        ("/kld/p99/value", json!(0.0), "percentiles"),
        ("/kld/chunks", json!(400), "numbers of chunks"),
        ("/composite/value", json!(99.0), "`composite`"),
        ("/band", json!("EXCELLENT"), "`band`"),
    ];
    for (place, value, named) in edits {
        let mut edited = sound_json();
        *edited["candidates"][0].pointer_mut(place).unwrap() = value;
        let error = parse(&edited.to_string()).unwrap_err();
        assert!(format!("{error:#}").contains(named), "{place}: {error:#}");
    }
}

#[test]
fn values_whose_mean_is_no_number_are_refused() {
    let mut edited = sound_json();
    let chunks = &mut edited["candidates"][0]["kld"]["per_chunk"];
    chunks[0]["same_top_pct"] = json!(1e308);
    chunks[1]["same_top_pct"] = json!(-1e308);
    let message = format!("{:#}", parse(&edited.to_string()).unwrap_err());
    assert!(message.contains("`kld.same_top_pct`"), "{message}");
}

#[test]
fn a_status_of_uninformative_hides_no_edit() {
    let mut edited = sound_json();
    let candidate = &mut edited["candidates"][0];
    candidate["kld"]["status"] = json!("uninformative");
    candidate["kld"]["mean"]["value"] = json!(9.0);
    candidate["composite"] = Value::Null;
    candidate["band"] = Value::Null;
    assert!(parse(&edited.to_string()).is_err());
}

#[test]
fn a_label_that_only_a_later_release_can_read_is_kept_to_the_letter() {
    let mut saved = sound_json();
    saved["candidates"][0]["label"] = json!("experts=binary");
    let opened = parse(&saved.to_string()).unwrap();
    assert_eq!(opened.candidates[0].label.variant(), None);
    assert_eq!(json!(opened), saved);
}

#[test]
fn restating_counts_equal_chunks_once() {
    let mut kld = kld_of(&[0.1, 0.1, 0.4]);
    kld.per_chunk[1].tokens_hash = kld.per_chunk[0].tokens_hash.clone();
    let mut record = record_of(candidate(&[0.0]));
    record.candidates[0].results.kld = AxisResult::Ok(kld);
    assert_close(record.candidates[0].loss(), 0.2);
    assert_close(record.restated().candidates[0].loss(), 0.25);
}

#[test]
fn pairing_sees_a_small_steady_difference_beneath_a_wide_spread() {
    let base = candidate(&[0.1, 0.5, 0.2, 0.8]);
    let steadily_worse = candidate(&[0.11, 0.51, 0.21, 0.81]);
    let sometimes_worse = candidate(&[0.2, 0.4, 0.3, 0.74]);
    let difference = pairing::kld_difference(&steadily_worse, &base, 1.0).unwrap();
    assert_close(difference.value, 0.01);
    assert!(!pairing::indistinguishable(&steadily_worse, &base));
    assert!(pairing::indistinguishable(&sometimes_worse, &base));
}

#[test]
fn runs_with_other_settings_or_other_tokens_do_not_pair() {
    let ours = record_of(candidate(&[0.1, 0.2]));
    assert_eq!(pairing::differences(&ours, &ours), [""; 0]);

    let mut deeper = ours.clone();
    deeper.settings.ctx = 1024;
    assert_eq!(
        pairing::differences(&ours, &deeper),
        ["--ctx (512 against 1024)"]
    );

    let mut kld = kld_of(&[0.1, 0.2]);
    kld.per_chunk[0].tokens_hash = "other".into();
    let mut retokenized = ours.clone();
    retokenized.candidates[0].results.kld = AxisResult::Ok(kld);
    assert!(pairing::differences(&ours, &retokenized)[0].contains("only 1 of 2 chunks match"));
}

#[test]
fn the_front_holds_what_nothing_beats_in_both_memory_and_kld() {
    let cell = |memory, kld| Candidate {
        effective: Some(Effective {
            memory_bytes: Some(memory),
            ..Effective::default()
        }),
        ..candidate(&[kld])
    };
    let mut failed = cell(1, 0.0);
    failed.mark(Status::Failed, "it crashed".into());
    let cells = [
        cell(30, 0.1),
        cell(20, 0.5),
        cell(10, 0.4),
        cell(30, 0.1),
        cell(40, 0.1),
        failed,
    ];
    assert_eq!(
        pareto::front(&cells),
        [true, false, true, true, false, false]
    );
}
