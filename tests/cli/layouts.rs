//! The layouts and file formats of data sets.
//!
//! In `tests/fixtures/layouts`, all `plain-*` files hold the same conversations, and so do all `tools-*`.
//! pyarrow wrote each Parquet file from the JSONL beside it, with the columns in reverse order.

use crate::sandbox::*;
use rand::seq::SliceRandom;
use refract::internals::seeded;
use serde_json::{Value, json};

/// The order of keys below these is part of what the model reads.
const CONTENT_KEYS: [&str; 4] = ["arguments", "input", "parameters", "input_schema"];

fn shuffled(value: &Value, rng: &mut seeded::Rng) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| shuffled(item, rng)).collect(),
        Value::Object(fields) => {
            let mut fields = Vec::from_iter(fields.clone());
            fields.shuffle(rng);
            for (key, field) in &mut fields {
                if !CONTENT_KEYS.contains(&key.as_str()) {
                    *field = shuffled(field, rng);
                }
            }
            fields.into_iter().collect()
        }
        scalar => scalar.clone(),
    }
}

/// Writes one layout in every format, and gives the files' names.
fn write_formats(sandbox: &Sandbox, layout: &str) -> [&'static str; 3] {
    let mut rng = seeded::stream(1, layout);
    let lines = fixture_text(&format!("layouts/{layout}.jsonl"));
    let items: Value = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    sandbox.write_lines(
        "data.jsonl",
        shuffled(&items, &mut rng).as_array().unwrap().clone(),
    );
    sandbox.write(
        "data.json",
        format!("// Exported by hand\n{:#}", shuffled(&items, &mut rng)),
    );
    sandbox.write(
        "data.parquet",
        fixture(&format!("layouts/{layout}.parquet")),
    );
    ["data.jsonl", "data.json", "data.parquet"]
}

fn assert_one_result(family: &str, least_layouts: usize, scored: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("t.jinja", fixture("templates/tags.jinja"));
    let score = format!(
        "score -m m.gguf -t 1 --candidate {Q4} --axes kld --chunks all --no-floor --per-token --chat-template t.jinja"
    );
    let names = sandbox.listing(project("tests/fixtures/layouts").to_str().unwrap());
    let layouts = names.iter().filter_map(|name| name.strip_suffix(".jsonl"));
    let layouts: Vec<&str> = layouts.filter(|name| name.starts_with(family)).collect();
    assert!(layouts.len() >= least_layouts);
    let mut first_figures = None;
    for layout in layouts {
        for file in write_formats(&sandbox, layout) {
            let record = sandbox.json(&format!("{score} --corpus {file}"));
            assert_says(scored_text(&record), scored);
            assert_never_says(&record["warnings"], "is missing");
            let kld = &record["candidates"][0]["kld"];
            let figures = json!([kld["mean"], kld["ppl"], kld["per_chunk"]]);
            assert_eq!(
                *first_figures.get_or_insert(figures.clone()),
                figures,
                "{layout} as {file}"
            );
        }
    }
}

#[test]
fn plain_conversations_give_the_same_figures_in_every_layout_and_format() {
    assert_one_result("plain", 12, "Red\nand blue.<|im_end|>");
}

#[test]
fn calls_give_the_same_figures_in_every_layout_and_format() {
    assert_one_result(
        "tools",
        3,
        r#"<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}"#,
    );
}

#[test]
fn data_that_cannot_be_understood_is_refused_with_its_place() {
    let sandbox = Sandbox::new();
    let with_messages =
        |message: Value| json!({ "messages": [{ "role": "user", "content": "Hi" }, message] });
    let cases = [
        (
            with_messages(json!({ "role": "assistant", "text": "Hi" })),
            "text under `text`",
        ),
        (
            with_messages(json!({ "role": "assistant", "content": [{ "type": "text" }] })),
            "has no `text`",
        ),
        (
            json!({ "title": "A", "body": "B" }),
            "its keys are: title, body",
        ),
    ];
    for (item, cause) in cases {
        sandbox.write_lines("bad.jsonl", [item.clone(), item]);
        let said = sandbox.exits(
            2,
            &format!("gate {SHORT} --candidate {Q4} --max-kld 9 --corpus bad.jsonl"),
        );
        assert_says(&said.stderr, "bad.jsonl: line 1");
        assert_says(&said.stderr, cause);
    }
    let whole = fixture("layouts/plain-messages.parquet");
    sandbox.write("cut.parquet", &whole[..whole.len() / 2]);
    sandbox.refuses(
        &format!("score {SHORT} --candidate {Q4} --corpus cut.parquet"),
        "not a whole Parquet",
    );
}

#[test]
fn a_few_unusable_conversations_are_skipped_and_counted() {
    let sandbox = Sandbox::new();
    let with_image =
        json!({ "messages": [{ "role": "user", "content": [{ "type": "image_url" }] }] });
    sandbox.write_lines(
        "chats.jsonl",
        [chat("A", "One."), with_image, chat("B", "Two.")],
    );
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus chats.jsonl"
    ));
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 2);
    assert_says(
        &record["warnings"],
        "1 of 3 items cannot be used and were skipped",
    );
}

#[test]
fn a_prompt_brings_its_system_tools_and_messages_and_other_keys_draw_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("t.jinja", fixture("templates/tags.jinja"));
    let run = |prompt: Value| {
        sandbox.write_lines("p.jsonl", [prompt]);
        sandbox.json(&format!(
            "score -m m.gguf -t 1 --n-predict 2 --no-floor --candidate {Q4} --axes trajectory --prompts p.jsonl --chat-template t.jinja"
        ))
    };
    let tokens = |prompt: Value| number(&run(prompt)["provenance"]["prompts"]["tokens"]);
    let bare = tokens(json!({ "prompt": "Hi" }));
    let with_system = tokens(json!({ "prompt": "Hi", "system": "Be brief." }));
    let messages =
        json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Hi" }]);
    assert!(with_system > bare);
    assert_eq!(tokens(json!({ "messages": messages })), with_system);
    assert!(tokens(json!({ "prompt": "Hi", "tools": [{ "name": "weather" }] })) > bare);
    assert_says(
        &run(json!({ "prompt": "Hi", "mood": "calm" }))["warnings"],
        "the key `mood` is ignored",
    );
}
