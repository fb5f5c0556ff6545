//! What any release stored must open for ever. Samples are added, and never replaced.

use crate::sandbox::*;
use refract::internals::ggml::TensorType;

fn with_samples() -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in project("tests/fixtures/formats")
        .read_dir()
        .unwrap()
        .flatten()
    {
        std::fs::copy(
            entry.path(),
            sandbox.path(entry.file_name().to_str().unwrap()),
        )
        .unwrap();
    }
    sandbox
}

#[test]
fn every_record_of_version_1_opens_whole() {
    let sandbox = with_samples();
    for name in ["run-v1.json", "chats-run-v1.json", "run-v1-protocol2.json"] {
        let saved = serde_json::from_str(&sandbox.text(name)).unwrap();
        assert!(
            keeps(&sandbox.json(&format!("report {name}")), &saved),
            "{name}"
        );
    }
}

/// Whether everything in `old` is still in `new`.
fn keeps(new: &serde_json::Value, old: &serde_json::Value) -> bool {
    match old {
        serde_json::Value::Object(fields) => fields.iter().all(|(key, old)| keeps(&new[key], old)),
        serde_json::Value::Array(items) => items
            .iter()
            .enumerate()
            .all(|(index, old)| keeps(&new[index], old)),
        _ => new == old,
    }
}

#[test]
fn a_reference_file_of_version_1_is_scored_against() {
    let sandbox = with_samples();
    let cells = "--candidate ctk=f16 --candidate model=ternary-v1.gguf";
    for name in ["reference-v1.ref", "reference-v1-protocol2.ref"] {
        let record = sandbox.json(&format!(
            "sweep -m model.gguf -t 1 --no-speed --reference-file {name} {cells}"
        ));
        // Another CPU rounds otherwise than the one that made the sample.
        assert!(mean_kld(&record, 0) < 0.1 * mean_kld(&record, 1), "{name}");
        assert_eq!(record["candidates"][0]["trajectory"]["status"], "ok");
    }
}

/// Of the sample's seven conversations, one is a repeat, and one has parts that protocol 1 joined otherwise.
#[test]
fn a_baseline_of_protocol_1_pairs_on_the_conversations_that_still_match() {
    let sandbox = with_samples();
    let gate = |flags: &str| {
        format!(
            "gate -m model.gguf -t 1 -c 96 --corpus chats.jsonl --baseline chats-run-v1.json {flags}"
        )
    };
    assert_says(
        sandbox.exits(0, &gate("--candidate ctk=q8_0")).stderr,
        "only those are paired",
    );
    sandbox.exits(
        1,
        &gate("--candidate model=ternary-v1.gguf,ctk=q4_0,ctv=q4_0"),
    );
    sandbox.write(
        "other.jinja",
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}",
    );
    sandbox.refuses(
        &gate("--candidate ctk=q8_0 --chat-template other.jinja"),
        "make a new baseline",
    );
}

#[test]
fn a_record_of_protocol_1_is_judged_with_its_repeats_counted_once() {
    let ran = with_samples().exits(0, "gate chats-run-v1.json --max-kld 1");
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
    assert_says(sandbox.exits(0, "report later.json").stderr, "protocol");
}

#[test]
fn a_new_run_pairs_with_a_record_of_version_1() {
    let sandbox = with_samples();
    sandbox
        .json("score -m model.gguf -t 1 -c 16 --chunks 2 --axes kld --candidate ctk=q4_0,ctv=q4_0 --out new");
    let rows = sandbox.json("compare run-v1.json new/run.json")["rows"].take();
    let new = rows.as_array().unwrap().last().unwrap();
    assert!(
        new["paired_difference"].is_object() && new["scores"]["kld"].is_object(),
        "{new}"
    );
}

#[test]
fn a_state_and_a_profile_of_version_1_are_used() {
    let sandbox = with_samples();
    assert_eq!(
        sandbox.json("kv restore state-v1.kv -m model.gguf -t 1 -n 2")["prompt_tokens"],
        6
    );
    assert_says(
        sandbox
            .exits(0, "kv export state-v1.kv -o state.safetensors")
            .stdout,
        "[2, 1, 6, 64]",
    );
    assert_eq!(
        sandbox.json("profile --profile profile-v1.json --route 'boil the soup'")["topic"],
        "food"
    );
}

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read_to_string(project("docs/run.schema.json")).unwrap();
    assert!(
        published == refract::internals::record::json_schema(),
        "run `make schema`"
    );
}

#[test]
#[ignore = "writes samples of today's formats to target/samples, for when one gets a new version"]
fn write_samples() {
    let q4_0 = TensorType::named("q4_0").unwrap();
    let sandbox = Sandbox::with(Tiny {
        family: Family::Experts,
        width: 64,
        merges: 8,
        types: [q4_0; 2],
        ..Tiny::default()
    });
    sandbox.poisoned("nan.gguf", "output.weight");
    let topics = [
        ("food", "boil the soup"),
        ("food", "bake the bread"),
        ("sky", "count the stars"),
        ("sky", "watch the moon"),
    ];
    sandbox.write(
        "topics.jsonl",
        topics
            .map(|(category, prompt)| {
                format!(
                    "{}\n",
                    serde_json::json!({ "category": category, "prompt": prompt })
                )
            })
            .concat(),
    );
    let small = "-m m.gguf -t 1 -c 16 --chunks 2 --n-predict 3 --prompts prompts.txt";
    sandbox.exits(4, &format!("sweep {small} --ctk f16,q4_0 --ctv f16,q4_0 --candidate ctv=q8_0,fa=off --candidate model=nan.gguf --full --needle-lengths 256 --needle-trials 1 --out ."));
    sandbox.exits(0, &format!("score {small} --save-reference reference.ref"));
    sandbox.exits(
        0,
        "kv save -m m.gguf -t 1 --kv ctk=q8_0,ctv=q8_0 -p 12345 -o state.kv",
    );
    sandbox.exits(
        0,
        "profile -m m.gguf -t 1 -n 1 --prompts topics.jsonl -o profile.json",
    );
    sandbox.exits(
        0,
        "ternary -m m.gguf -t 1 -o ternary.gguf --type q2_0 --no-calibration --no-score",
    );
    for name in [
        "m.gguf",
        "run.json",
        "reference.ref",
        "state.kv",
        "profile.json",
        "ternary.gguf",
    ] {
        refract::internals::disk::write(&project("target/samples").join(name), sandbox.bytes(name))
            .unwrap();
    }
}
