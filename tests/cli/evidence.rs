//! A gate never passes on what shows nothing.

use crate::sandbox::*;
use serde_json::Value;

fn gate(sandbox: &Sandbox, code: i32, flags: &str) -> Value {
    sandbox
        .exits(code, &format!("gate {SHORT} {flags} --json"))
        .json()
}

#[test]
fn a_repeated_conversation_counts_once() {
    let sandbox = Sandbox::new();
    let one = chat("Hello", "Good day to you.");
    sandbox.write_lines("same.jsonl", vec![one.clone(); 20]);
    let line = format!("gate {SHORT} --candidate {Q4} --max-kld 9 --corpus same.jsonl");
    assert_says(
        sandbox.exits(3, &line).stderr,
        "identical conversations count once",
    );

    sandbox.write_lines("two.jsonl", [one.clone(), chat("Bye", "Farewell."), one]);
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus two.jsonl"
    ));
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 2);
    assert_says(&record["warnings"], "1 of 3 conversations repeat");
}

#[test]
fn a_repeated_text_counts_once_wherever_the_chunks_fall() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "same.txt",
        "The ferry left at nine, and nobody waved. ".repeat(400),
    );
    let record = gate(
        &sandbox,
        3,
        &format!("--candidate {Q4} --max-kld 9 --corpus same.txt"),
    );
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 1);
    assert_says(&record["warnings"], "identical chunks count once");
}

#[test]
fn prompts_that_render_alike_count_once() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "typo.jinja",
        "{% for m in messages %}Say {{ m.contnet }}{% endfor %}",
    );
    let record = gate(
        &sandbox,
        3,
        &format!("--candidate {Q4} --max-decode-kld 9 --chat-template typo.jinja"),
    );
    assert_says(&record["warnings"], "2 of 3 prompts repeat");
    assert_says(&record["warnings"], "the role `user` is missing");
}

#[test]
fn a_repeated_needle_depth_counts_once() {
    let flags =
        "--axes needle --needle-lengths 256 --needle-depths 50,50 --needle-trials 2 --no-floor";
    let record = Sandbox::new().json(&format!("score -m m.gguf -t 1 --candidate {Q4} {flags}"));
    let cells = record["candidates"][0]["needle"]["cells"]
        .as_array()
        .unwrap();
    assert_eq!(cells.len(), 1);
    assert_eq!(cells[0]["trials"].as_array().unwrap().len(), 2);
}

#[test]
fn no_rate_is_certain_from_a_few_tokens() {
    let line =
        "gate -m m.gguf -t 1 --candidate fa=off --min-same-top 99.99 -c 16 --chunks 2 --json";
    let record = Sandbox::new().exits(3, line).json();
    let same_top = &record["candidates"][0]["kld"]["same_top_pct"];
    assert_eq!(number(same_top), 100.0);
    assert!(number(&same_top["ci95"][0]) < 90.0);
}

#[test]
fn the_reference_does_not_pass_against_itself() {
    let sandbox = Sandbox::new();
    let limit = "--max-kld 9 --chunks 2";
    sandbox.refuses(&format!("gate {SHORT} {limit} --candidate ''"), "empty");
    let same = gate(
        &sandbox,
        3,
        &format!("{limit} --candidate ctk=f16 --out same"),
    );
    assert_says(
        &same["verdict"],
        "the candidate is the same as the reference",
    );
    sandbox.exits(3, "gate same/run.json --max-kld 9");
    let swallowed = gate(
        &sandbox,
        3,
        &format!("{limit} --candidate 'name=small ctk=q4_0'"),
    );
    assert_says(&swallowed["verdict"], "swallowed a setting");
    gate(
        &sandbox,
        0,
        &format!("{limit} --candidate ctk=f16 --no-cache"),
    );
}

#[test]
fn a_fraction_is_not_taken_for_a_percentage() {
    let sandbox = Sandbox::new();
    for flag in ["--min-same-top", "--min-score", "--min-needle-score"] {
        sandbox.refuses(
            &format!("gate {SHORT} --candidate {Q4} {flag} 0.99"),
            "0.99%",
        );
    }
    gate(
        &sandbox,
        0,
        &format!("--candidate {Q4} --min-same-top 0.99%"),
    );
}

#[test]
fn a_build_that_was_named_is_tested_or_the_gate_stops() {
    let mut sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --chunks 4 --axes kld --save-reference a.ref"
    ));
    sandbox
        .variables
        .push(("LLAMA_CPP_BIN_DIR", "no-such-folder".into()));
    let line = format!("gate -m m.gguf -t 1 --candidate {Q4} --max-kld 9 --reference-file a.ref");
    sandbox.refuses(
        &line,
        "the build in LLAMA_CPP_BIN_DIR (no-such-folder) is not tested",
    );
    sandbox.exits(0, &format!("{line} --backend native"));
}

#[test]
fn a_baseline_of_another_model_is_named() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --axes kld --out old"
    ));
    let flags = format!("--candidate {Q4} --chunks 8 --baseline old/run.json");
    sandbox.model(
        "m",
        Tiny {
            layers: 3,
            ..Tiny::default()
        },
    );
    sandbox.refuses(&format!("gate {SHORT} {flags}"), "differ in the model");
    sandbox.model(
        "m",
        Tiny {
            seed: 2,
            ..Tiny::default()
        },
    );
    assert_says(
        &gate(&sandbox, 1, &flags)["verdict"],
        "the baseline was made from another model file",
    );
}

#[test]
fn a_reference_that_never_ran_is_not_said_to_have_held() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 8 --axes kld --save-reference a.ref --out old"
    ));
    let line = format!(
        "gate -m m.gguf -t 1 --candidate {Q4} --reference-file a.ref --baseline old/run.json"
    );
    let verdict = &sandbox.json(&line)["verdict"];
    assert_never_says(&verdict["checks"], "reference_drift");
    assert_says(&verdict["not_judged"], "not checked");
}

#[test]
fn a_candidate_that_is_wrong_only_in_decoding_is_not_called_idle() {
    let sandbox = Sandbox::new();
    // A window longer than a chunk changes nothing on the corpus, and every answer that outgrows it.
    sandbox.model(
        "m",
        Tiny {
            family: Family::Window,
            ..Tiny::default()
        },
    );
    for (name, window) in [("wide.gguf", 4096u32), ("narrow.gguf", 64)] {
        sandbox.with_header(name, |header| {
            let architecture = header.text("general.architecture").unwrap().to_string();
            header.set(format!("{architecture}.attention.sliding_window"), window);
        });
    }
    let flags = "-t 1 -c 32 --chunks 4 --n-predict 100 --prompts prompts.txt --axes kld,trajectory";
    let line = format!("gate -m wide.gguf {flags} --candidate model=narrow.gguf");
    let ran = sandbox.exits(0, &format!("{line} --max-kld 0.001"));
    assert_says(&ran.stderr, "decode-path KLD");
    assert_never_says(&ran.stderr, "had no effect");
    assert_says(&ran.stdout, "Not judged: decoding (add --max-decode-kld)");
    sandbox.exits(1, &format!("{line} --max-decode-kld 1e-6"));
}
