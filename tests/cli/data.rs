use crate::sandbox::*;
use refract::internals::axis::haystack::Trial;
use refract::internals::backend::native::needle::retrieve;
use refract::internals::llama::{Context, Model, Shape};
use refract::internals::model::ModelFile;
use serde_json::{Value, json};

fn names(slices: &Value) -> Vec<&str> {
    slices
        .as_array()
        .unwrap()
        .iter()
        .map(|slice| slice["name"].as_str().unwrap())
        .collect()
}

fn chat(question: &str, answer: &str) -> Value {
    let mut line = crate::sandbox::chat(question, answer);
    line["category"] = "chat".into();
    line
}

#[test]
fn a_corpus_gives_the_same_figures_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let text = format!("Le café ouvre tôt.\n{}\n", prose(1500).trim_end());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    sandbox.write("clean.txt", &text);
    sandbox.write("mes données/a b.txt", &windows);
    sandbox.write(
        "wide.txt",
        windows
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    sandbox.write("bare.txt", text.trim_end());
    let chunks = ["clean.txt", "mes données/a b.txt", "wide.txt", "bare.txt"].map(|name| {
        sandbox.json(&format!(
            "score {SHORT} --candidate {Q4} --axes kld --chunks all --no-floor --corpus '{name}'"
        ))["candidates"][0]["kld"]["per_chunk"]
            .clone()
    });
    assert!(chunks[0].is_array() && chunks.iter().all(|found| *found == chunks[0]));
}

#[test]
fn only_the_assistant_is_scored_and_long_conversations_are_cut_and_counted() {
    let sandbox = Sandbox::new();
    let shared = json!({ "conversations": [{ "from": "human", "value": "Why?" }, { "from": "gpt", "value": "<think>1</think>2" }] });
    let lines = [
        chat("Count.", "12345"),
        chat("Go on.", &"7".repeat(500)),
        chat(&"8".repeat(500), "No."),
        shared,
    ];
    sandbox.write(
        "data/chats.jsonl",
        lines.map(|line| format!("{line}\n")).concat(),
    );
    sandbox.write(
        "data/notes.txt",
        "A plain note, with <|im_start|> in it. ".repeat(12),
    );
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --chunks all --corpus data --per-token"
    ));
    let kld = &record["candidates"][0]["kld"];
    let scored = scored_text(&record);
    assert!(
        scored.contains("12345<|im_end|>") && !scored.contains('8') && !scored.contains("Count"),
        "{scored}"
    );
    assert!(
        ["answer", "reasoning", "text"]
            .iter()
            .all(|part| names(&kld["breakdown"]["by_part"]).contains(part))
    );
    assert!(
        names(&kld["breakdown"]["by_file"]).len() == 2
            && names(&kld["breakdown"]["by_category"]).contains(&"chat")
    );
    for warning in [
        "2 of 4 conversations were longer",
        "1 of 4 conversations have no assistant token",
        "--parse-special",
        "own perplexity",
    ] {
        assert_says(&record["warnings"], warning);
    }
}

#[test]
fn a_malformed_line_is_named_with_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.jsonl", format!("{}\n\n{{\"text\": \n", chat("a", "b")));
    for flag in ["--corpus", "--prompts"] {
        sandbox.refuses(
            &format!("score -m m.gguf --candidate {Q4} {flag} bad.jsonl"),
            "bad.jsonl: line 3",
        );
    }
    sandbox.write("t.jinja", "{{ raise_exception('no users here') }}");
    sandbox.refuses(
        &format!("score {SHORT} --candidate {Q4} --chat-template t.jinja"),
        "no users here",
    );
}

#[test]
fn reusing_the_haystack_changes_no_answer() {
    let sandbox = Sandbox::new();
    let variant = format!("{Q4},ub=64").parse().unwrap();
    let model = Model::open(&ModelFile::open(&sandbox.path("m.gguf")).unwrap(), &variant).unwrap();
    let trials = [360, 200, 200, 40].map(|at| {
        let mut tokens = Vec::from_iter(300..700);
        tokens[at] = 1000 + at as u32;
        Trial {
            depth_pct: at as f64 / 4.0,
            tokens,
            code: "1".into(),
            answer: vec![50, 51],
        }
    });
    let [reused, afresh] = [true, false].map(|reuse| {
        let mut context = Context::new(&model, &variant, Shape::single(512, 24, 1)).unwrap();
        json!(retrieve(&mut context, &trials, reuse, &mut |_| {}).unwrap())
    });
    assert!(reused == afresh && reused[0] != reused[1]);
}

#[test]
fn one_answer_to_everything_is_no_steadiness() {
    let sandbox = Sandbox::new();
    sandbox.overwritten("mute.gguf", "output_norm.weight", 0);
    let cell = &sandbox.json(&format!(
        "score {SHORT} --candidate model=mute.gguf --axes perturbation"
    ))["candidates"][0];
    assert!(
        cell["perturbation"]["status"] == "uninformative" && cell["composite"].is_null(),
        "{cell}"
    );
}

#[test]
fn a_script_for_the_python_refract_gets_its_layout() {
    let mut sandbox = Sandbox::new();
    sandbox
        .variables
        .push(("REFRACT_LLAMA_EXTRA_FLAGS", "-t 1 -ub 48 --no-mmap".into()));
    let flags = "--chunks 2 -c 128 --n-predict 8 --prompts prompts.txt --axis-a gtm --axis-plad --measure-floor --no-progress";
    let record = sandbox.json(&format!(
        "score --model m.gguf --candidate {Q4} {flags} --json-out theirs.json"
    ));
    assert!(
        record["settings"]["threads"] == 1
            && record["candidates"][0]["effective"]["micro_batch"] == 48
    );
    assert_says(&record["warnings"], "WikiText-2");
    let theirs: Value = serde_json::from_str(&sandbox.text("theirs.json")).unwrap();
    assert_eq!(
        [
            &theirs["axes"]["kld"]["mean_kld"],
            &theirs["composite_detail"]["floor_score"]
        ]
        .map(number),
        [mean_kld(&record, 0), 100.0]
    );
    assert!(
        theirs["axes"]["gtm"]["per_prompt"][2]["cand"].is_string()
            && theirs["axes"]["plad"]["score"].is_number()
    );
    assert_says(sandbox.exits(0, "compare theirs.json").stdout, Q4);
    let typed = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --chunks 2 --skip-gtm -ub 16"
    ));
    assert!(
        typed["candidates"][0]["effective"]["micro_batch"] == 16
            && typed["candidates"][0]["trajectory"]["status"] == "skipped"
    );
}
