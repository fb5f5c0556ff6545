//! Users' own texts, conversations and scripts, and the answers that models give to them.

use crate::sandbox::*;
use refract::internals::axis::needle::{self, Trial};
use refract::internals::backend::native::stems::{Reuse, continue_all};
use refract::internals::backend::{Continued, Stem, Stems};
use refract::internals::llama::{Context, Model, Shape};
use serde_json::{Value, json};

fn categorized_chat(question: &str, answer: &str) -> Value {
    let mut line = chat(question, answer);
    line["category"] = "chat".into();
    line
}

#[test]
fn a_corpus_gives_the_same_figures_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let text = format!("Le café ouvre tôt.\n{}\n", prose(1500).trim_end());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("clean.txt", &text);
    sandbox.write("mes données/a b.txt", &windows);
    sandbox.write("wide.txt", utf16);
    sandbox.write("bare.txt", text.trim_end());

    let chunks_of = |name: &str| {
        let record = sandbox.json(&format!(
            "score {SHORT} --candidate {Q4} --axes kld --chunks all --no-floor --corpus '{name}'"
        ));
        items(&record["candidates"][0]["kld"]["per_chunk"]).to_vec()
    };
    let clean = chunks_of("clean.txt");
    for name in ["mes données/a b.txt", "wide.txt", "bare.txt"] {
        assert_eq!(chunks_of(name), clean, "{name}");
    }
}

#[test]
fn only_the_assistant_is_scored_and_long_conversations_are_cut_and_counted() {
    let sandbox = Sandbox::new();
    let short = categorized_chat("Count.", "12345");
    let long_answer = categorized_chat("Go on.", &"7".repeat(500));
    let long_question = categorized_chat(&"8".repeat(500), "No.");
    let with_reasoning = json!({ "conversations": [
        { "from": "human", "value": "Why?" },
        { "from": "gpt", "value": "<think>1</think>2" },
    ] });
    sandbox.write_lines(
        "data/chats.jsonl",
        [short, long_answer, long_question, with_reasoning],
    );
    let notes = "A plain note, with <|im_start|> in it. ".repeat(12);
    sandbox.write("data/notes.txt", notes);

    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --chunks all --corpus data --per-token"
    ));
    let scored = scored_text(&record);
    assert_says(&scored, "12345<|im_end|>");
    assert_never_says(&scored, "8");
    assert_never_says(&scored, "Count");

    let breakdown = &record["candidates"][0]["kld"]["breakdown"];
    let parts = column(&breakdown["by_part"], "name");
    for part in ["answer", "reasoning", "text"] {
        assert!(parts.contains(&json!(part)), "no {part} in {parts:?}");
    }
    assert_eq!(items(&breakdown["by_file"]).len(), 2);
    let categories = column(&breakdown["by_category"], "name");
    assert!(categories.contains(&json!("chat")), "{categories:?}");

    let warnings = &record["warnings"];
    assert_says(warnings, "2 of 4 conversations were longer");
    assert_says(warnings, "1 of 4 conversations have no assistant token");
    assert_says(warnings, "--parse-special");
    assert_says(warnings, "own perplexity");
}

#[test]
fn a_malformed_line_is_named_with_its_file() {
    let sandbox = Sandbox::new();
    let sound = categorized_chat("a", "b");
    sandbox.write("bad.jsonl", format!("{sound}\n\n{{\"text\": \n"));
    for flag in ["--corpus", "--prompts"] {
        let line = format!("score -m m.gguf --candidate {Q4} {flag} bad.jsonl");
        sandbox.refuses(&line, "bad.jsonl: line 3");
    }
}

#[test]
fn a_templates_own_refusal_is_passed_on() {
    let sandbox = Sandbox::new();
    sandbox.write("t.jinja", "{{ raise_exception('no users here') }}");
    let line = format!("score {SHORT} --candidate {Q4} --chat-template t.jinja");
    sandbox.refuses(&line, "no users here");
}

/// A haystack of 400 tokens, with a needle of one token at `position`.
fn trial_with_needle_at(position: usize) -> Trial {
    let mut tokens = Vec::from_iter(300..700);
    tokens[position] = 1000 + position as u32;
    Trial {
        depth_pct: position as f64 / 4.0,
        tokens,
        code: "1".into(),
        answer: vec![50, 51],
    }
}

#[test]
fn reusing_the_haystack_changes_no_answer() {
    let sandbox = Sandbox::new();
    let variant = format!("{Q4},ub=64").parse().unwrap();
    let model = Model::open(&sandbox.open_model("m.gguf"), &variant).unwrap();
    let trials = [360, 200, 200, 40].map(trial_with_needle_at);
    let stems = needle::stems(&trials);
    let [reused, afresh] = [Reuse::SharedStart, Reuse::Nothing].map(|reuse| {
        let mut context = Context::new(&model, &variant, Shape::single(512, 24, 1)).unwrap();
        json!(continue_all(&mut context, &stems, reuse, &mut |_| {}).unwrap())
    });
    assert_eq!(reused, afresh);
    assert_ne!(reused[0], reused[1], "the needle's place has no effect");
}

#[test]
fn given_continuations_obey_the_chain_rule_in_any_order() {
    let sandbox = Sandbox::new();
    let variant = Default::default();
    let model = Model::open(&sandbox.open_model("m.gguf"), &variant).unwrap();
    let mut context = Context::new(&model, &variant, Shape::single(256, 2, 1)).unwrap();
    let mut log_probs_after = |tokens: &[u32], continuations: &[&[u32]]| {
        let stem = Stem {
            tokens: tokens.into(),
            continuations: continuations.iter().map(|tokens| tokens.to_vec()).collect(),
        };
        let stems = Stems {
            stems: vec![stem],
            n_predict: 0,
            stop_pattern: None,
        };
        let mut results =
            continue_all(&mut context, &stems, Reuse::SharedStart, &mut |_| {}).unwrap();
        let Continued::Written { log_probs, .. } = results.remove(0) else {
            panic!("it failed")
        };
        log_probs
    };
    let of_each = log_probs_after(&[300, 301], &[&[50, 51], &[60, 61], &[50], &[50, 51]]);
    let of_second_token = log_probs_after(&[300, 301, 50], &[&[51]]);
    assert_eq!(of_each[0], of_each[3]);
    assert_ne!(of_each[0], of_each[1]);
    let error = of_each[2] + of_second_token[0] - of_each[0];
    assert!(error.abs() < 0.05, "{error}");
}

#[test]
fn one_answer_to_everything_is_no_steadiness() {
    let sandbox = Sandbox::new();
    sandbox.overwritten("mute.gguf", "output_norm.weight", 0);
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate model=mute.gguf --axes perturbation"
    ));
    let cell = &record["candidates"][0];
    assert_eq!(cell["perturbation"]["status"], "uninformative", "{cell}");
    assert_eq!(cell["composite"], Value::Null);
}

#[test]
fn a_script_for_the_python_refract_gets_its_layout() {
    let mut sandbox = Sandbox::new();
    sandbox.set_variable("REFRACT_LLAMA_EXTRA_FLAGS", "-t 1 -ub 48 --no-mmap");
    let record = sandbox.json(&format!(
        "score --model m.gguf --candidate {Q4} --chunks 2 -c 128 --n-predict 8 \
         --prompts prompts.txt --axis-a gtm --axis-plad --measure-floor --no-progress \
         --json-out theirs.json"
    ));
    assert_eq!(record["settings"]["threads"], 1);
    assert_eq!(record["candidates"][0]["effective"]["micro_batch"], 48);
    assert_says(&record["warnings"], "WikiText-2");

    let theirs: Value = serde_json::from_str(&sandbox.text("theirs.json")).unwrap();
    let axes = &theirs["axes"];
    assert_eq!(number(&axes["kld"]["mean_kld"]), mean_kld(&record, 0));
    assert_eq!(number(&theirs["composite_detail"]["floor_score"]), 100.0);
    assert!(axes["gtm"]["per_prompt"][2]["cand"].is_string(), "{axes}");
    assert!(axes["plad"]["score"].is_number(), "{axes}");
    assert_says(sandbox.succeeds("compare theirs.json").stdout, Q4);

    // A typed flag comes before the variable.
    let typed = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 2 --skip-gtm -ub 16"
    ));
    let cell = &typed["candidates"][0];
    assert_eq!(cell["effective"]["micro_batch"], 16);
    assert_eq!(cell["trajectory"]["status"], "skipped");
}
