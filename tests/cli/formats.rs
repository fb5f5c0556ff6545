//! What any release stored must open for ever. Samples are added, and never replaced.

use crate::sandbox::*;
use refract::internals::{disk, record};
use serde_json::{Value, json};

/// A sandbox that holds every file of `tests/fixtures/formats`.
fn with_samples() -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in project("tests/fixtures/formats").read_dir().unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        std::fs::copy(entry.path(), sandbox.path(&name)).unwrap();
    }
    sandbox
}

/// Asserts that everything in `old` is still in `new`. `place` names both in a failure.
fn assert_keeps(new: &Value, old: &Value, place: &str) {
    match old {
        Value::Object(fields) => {
            for (key, field) in fields {
                assert_keeps(&new[key], field, &format!("{place}/{key}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_keeps(&new[index], item, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

#[test]
fn every_record_of_version_1_opens_whole() {
    let sandbox = with_samples();
    for name in [
        "run-v1.json",
        "chats-run-v1.json",
        "run-v1-protocol2.json",
        "tasks-run-v1.json",
    ] {
        let saved = serde_json::from_str(&sandbox.text(name)).unwrap();
        let opened = sandbox.json(&format!("report {name}"));
        assert_keeps(&opened, &saved, name);
    }
}

#[test]
fn a_reference_file_of_version_1_is_scored_against() {
    let sandbox = with_samples();
    for name in ["reference-v1.ref", "reference-v1-protocol2.ref"] {
        let record = sandbox.json(&format!(
            "sweep -m model.gguf -t 1 --no-speed --reference-file {name} \
             --candidate ctk=f16 --candidate model=ternary-v1.gguf"
        ));
        let same = mean_kld(&record, 0);
        let ternary = mean_kld(&record, 1);
        // Not zero: another CPU rounds otherwise than the one that made the sample.
        assert!(same < 0.1 * ternary, "{name}: {same} against {ternary}");
        assert_eq!(record["candidates"][0]["trajectory"]["status"], "ok");
    }
}

#[test]
fn tasks_in_a_reference_file_and_a_baseline_of_version_1_are_paired() {
    let sandbox = with_samples();
    let gate = "gate -m model.gguf -t 1 --reference-file tasks-reference-v1.ref --candidate ctk=q8_0 \
                --baseline tasks-run-v1.json --max-accuracy-regression 100";
    // A tiny random model gets nothing right, so no task can pass.
    let record = sandbox.json_exiting(exit::INCONCLUSIVE, gate);
    let tasks = &record["candidates"][0]["task"]["tasks"];
    assert_eq!(
        column(tasks, "name"),
        ["quiz", "arithmetic", "json", "tools", "copying"]
    );
    assert_eq!(items(&record["verdict"]["checks"]).len(), 5);
}

#[test]
fn answers_of_protocol_1_are_followed_with_no_token_suppressed() {
    let sandbox = with_samples();
    let score = |file: &str| {
        let record = sandbox.json(&format!(
            "score -m model.gguf -t 1 --reference-file {file} --axes trajectory --candidate ctk=f16"
        ));
        number(&record["candidates"][0]["trajectory"]["score"])
    };
    sandbox.write("m.gguf", sandbox.bytes("model.gguf"));
    let before = score("reference-v1.ref");
    let tokens = sandbox.open_model("model.gguf").vocabulary().len() as i32;
    crate::suppression::suppress(&sandbox, "model.gguf", 1..tokens);

    assert_eq!(score("reference-v1.ref"), before);
    assert_below(score("reference-v1-protocol2.ref"), before);
}

#[test]
fn a_quantized_model_of_version_1_runs_and_names_its_source() {
    let sandbox = with_samples();
    let record = sandbox.json(
        "score -m model.gguf -t 1 -c 64 --chunks 2 --axes kld --candidate model=quant-v1.gguf",
    );
    assert_within(mean_kld(&record, 0), 1e-4..1.0);
    let metadata = sandbox.open_model("quant-v1.gguf").metadata;
    let source_hash = sandbox.open_model("model.gguf").hash().unwrap();
    assert_eq!(metadata.count("refract.quantize.version"), Some(1));
    assert_eq!(
        metadata.text("refract.quantize.source_sha256"),
        Some(&*source_hash)
    );
}

/// Of the sample's seven conversations, one is a repeat, and one has parts that protocol 1 joined
/// otherwise.
#[test]
fn a_baseline_of_protocol_1_pairs_on_the_conversations_that_still_match() {
    let sandbox = with_samples();
    let gate = "gate -m model.gguf -t 1 -c 96 --corpus chats.jsonl --baseline chats-run-v1.json";
    let sound = sandbox.succeeds(&format!("{gate} --candidate ctk=q8_0"));
    assert_says(sound.stderr, "only those are paired");
    let damaged = format!("{gate} --candidate model=ternary-v1.gguf,{Q4}");
    sandbox.exits(exit::FAILED, &damaged);

    let template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}";
    sandbox.write("other.jinja", template);
    let nothing_matches = format!("{gate} --candidate ctk=q8_0 --chat-template other.jinja");
    sandbox.refuses(&nothing_matches, "make a new baseline");
}

#[test]
fn a_record_of_protocol_1_is_judged_with_its_repeats_counted_once() {
    let ran = with_samples().succeeds("gate chats-run-v1.json --max-kld 1");
    assert_says(ran.stderr, "the verdict counts each once");
}

#[test]
fn a_record_whose_scores_follow_another_protocol_still_opens() {
    let sandbox = with_samples();
    let mut record = sandbox.json("report run-v1-protocol2.json");
    record["candidates"][0]["composite"]["value"] = 12.0.into();
    sandbox.write("edited.json", record.to_string());
    sandbox.refuses("report edited.json", "disagrees");

    record["protocol"] = 99.into();
    sandbox.write("later.json", record.to_string());
    assert_says(sandbox.succeeds("report later.json").stderr, "protocol");
}

#[test]
fn a_new_run_pairs_with_a_record_of_version_1() {
    let sandbox = with_samples();
    sandbox.json(&format!(
        "score -m model.gguf -t 1 -c 16 --chunks 2 --axes kld --candidate {Q4} --out new"
    ));
    let comparison = sandbox.json("compare run-v1.json new/run.json");
    let new = items(&comparison["rows"]).last().unwrap();
    assert!(new["paired_difference"].is_object(), "{new}");
    assert!(new["scores"]["kld"].is_object(), "{new}");
}

#[test]
fn a_state_and_a_profile_of_version_1_are_used() {
    let sandbox = with_samples();
    let restored = sandbox.json("kv restore state-v1.kv -m model.gguf -t 1 -n 2");
    assert_eq!(restored["prompt_tokens"], 6);
    let exported = sandbox.succeeds("kv export state-v1.kv -o state.safetensors");
    assert_says(exported.stdout, "[2, 1, 6, 64]");
    let routed = sandbox.json("profile --profile profile-v1.json --route 'boil the soup'");
    assert_eq!(routed["topic"], "food");
}

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read_to_string(project("docs/run.schema.json")).unwrap();
    assert!(published == record::json_schema(), "run `make schema`");
}

/// A sandbox with the inputs of the samples, which are small enough to keep in the repository.
fn with_inputs_of_samples() -> Sandbox {
    let sandbox = Sandbox::with(Tiny {
        family: Family::Experts,
        width: 64,
        merges: 8,
        ..quantized_to("q4_0")
    });
    sandbox.poisoned("nan.gguf", "output.weight");
    let topics = [
        json!({ "category": "food", "prompt": "boil the soup" }),
        json!({ "category": "food", "prompt": "bake the bread" }),
        json!({ "category": "sky", "prompt": "count the stars" }),
        json!({ "category": "sky", "prompt": "watch the moon" }),
    ];
    sandbox.write_lines("topics.jsonl", topics);
    sandbox
}

/// Writes samples of today's formats to `target/samples`, for when one gets a new version.
#[test]
#[ignore = "writes samples and checks nothing; run make samples"]
fn write_samples() {
    let sandbox = with_inputs_of_samples();
    let small = "-m m.gguf -t 1 -c 16 --chunks 2 --n-predict 3 --prompts prompts.txt";
    // The record is to hold an unsupported cell and a failed one too.
    let sweep = format!(
        "sweep {small} --ctk f16,q4_0 --ctv f16,q4_0 --candidate ctv=q8_0,fa=off \
         --candidate model=nan.gguf --full --needle-lengths 256 --needle-trials 1 --out ."
    );
    sandbox.exits(exit::BROKE, &sweep);
    sandbox.succeeds(&format!("score {small} --save-reference reference.ref"));
    sandbox.write_lines("quiz.jsonl", crate::tasks::questions(2));
    sandbox.succeeds(
        "score -m m.gguf -t 1 --axes task --task quiz.jsonl --task embedded --items 2 --n-predict 3 \
         --candidate ctk=q8_0 --save-reference tasks-reference.ref --out tasks",
    );
    sandbox.succeeds("kv save -m m.gguf -t 1 --kv ctk=q8_0,ctv=q8_0 -p 12345 -o state.kv");
    sandbox.succeeds("profile -m m.gguf -t 1 -n 1 --prompts topics.jsonl -o profile.json");
    sandbox
        .succeeds("ternary -m m.gguf -t 1 -o ternary.gguf --type q2_0 --no-calibration --no-score");

    sandbox.succeeds("quantize -m m.gguf -t 1 -o quant.gguf --quant q4_0 --no-score");

    let folder = project("target/samples");
    for name in [
        "m.gguf",
        "run.json",
        "reference.ref",
        "tasks/run.json",
        "tasks-reference.ref",
        "state.kv",
        "profile.json",
        "ternary.gguf",
        "quant.gguf",
    ] {
        disk::write(&folder.join(name), sandbox.bytes(name)).unwrap();
    }
}
