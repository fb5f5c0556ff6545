//! The layouts and file formats of data sets.
//!
//! In `tests/fixtures/layouts`, all `plain-*` files hold the same conversations, and so do all
//! `tools-*`. pyarrow wrote each Parquet file from the JSONL beside it, with the columns in reverse
//! order.

use crate::sandbox::*;
use rand::seq::SliceRandom;
use refract::internals::seeded;
use serde_json::{Value, json};

/// The order of keys below these is part of what the model reads.
const CONTENT_KEYS: [&str; 4] = ["arguments", "input", "parameters", "input_schema"];

/// The same value, with the keys of its objects in a random order.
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
    let conversations: Value = fixture_text(&format!("layouts/{layout}.jsonl"))
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    let for_lines = shuffled(&conversations, &mut rng);
    sandbox.write_lines("data.jsonl", items(&for_lines).to_vec());
    let for_array = shuffled(&conversations, &mut rng);
    sandbox.write("data.json", format!("// Exported by hand\n{for_array:#}"));
    sandbox.write(
        "data.parquet",
        fixture(&format!("layouts/{layout}.parquet")),
    );
    ["data.jsonl", "data.json", "data.parquet"]
}

/// The names of the layouts that start with `family`, sorted.
fn layouts_of(family: &str) -> Vec<String> {
    let mut layouts = Vec::new();
    for entry in project("tests/fixtures/layouts").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if let Some(layout) = name.strip_suffix(".jsonl")
            && layout.starts_with(family)
        {
            layouts.push(layout.to_string());
        }
    }
    layouts.sort();
    layouts
}

/// A sandbox with a template that shows every role and call, in `t.jinja`.
fn with_template() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("t.jinja", fixture("templates/tags.jinja"));
    sandbox
}

/// Every format of every layout must give the same figures, and have `expected_text` scored.
fn assert_same_figures(layouts: &[String], expected_text: &str) {
    let sandbox = with_template();
    let mut first_figures = None;
    for layout in layouts {
        for file in write_formats(&sandbox, layout) {
            let record = sandbox.json(&format!(
                "score -m m.gguf -t 1 --candidate {Q4} --axes kld --chunks all --no-floor \
                 --per-token --chat-template t.jinja --corpus {file}"
            ));
            assert_says(scored_text(&record), expected_text);
            assert_never_says(&record["warnings"], "is missing");
            let kld = &record["candidates"][0]["kld"];
            let figures = json!([kld["mean"], kld["ppl"], kld["per_chunk"]]);
            match &first_figures {
                Some(first) => assert_eq!(&figures, first, "{layout} as {file}"),
                None => first_figures = Some(figures),
            }
        }
    }
}

#[test]
fn plain_conversations_give_the_same_figures_in_every_layout_and_format() {
    let layouts = layouts_of("plain");
    assert_within(layouts.len(), 12..);
    assert_same_figures(&layouts, "Red\nand blue.<|im_end|>");
}

#[test]
fn calls_give_the_same_figures_in_every_layout_and_format() {
    let layouts = layouts_of("tools");
    assert_within(layouts.len(), 3..);
    let call = r#"<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}"#;
    assert_same_figures(&layouts, call);
}

#[test]
fn data_that_cannot_be_understood_is_refused_with_its_place() {
    let sandbox = Sandbox::new();
    let assert_refused = |item: Value, cause: &str| {
        sandbox.write_lines("bad.jsonl", [item.clone(), item]);
        let line = format!("gate {SHORT} --candidate {Q4} --max-kld 9 --corpus bad.jsonl");
        let ran = sandbox.exits(exit::BAD_INPUT, &line);
        assert_says(&ran.stderr, "bad.jsonl: line 1");
        assert_says(&ran.stderr, cause);
    };
    let question = json!({ "role": "user", "content": "Hi" });
    let wrong_key = json!({ "role": "assistant", "text": "Hi" });
    assert_refused(
        json!({ "messages": [question, wrong_key] }),
        "text under `text`",
    );
    let empty_part = json!({ "role": "assistant", "content": [{ "type": "text" }] });
    assert_refused(
        json!({ "messages": [question, empty_part] }),
        "has no `text`",
    );
    let unknown_layout = json!({ "title": "A", "body": "B" });
    assert_refused(unknown_layout, "its keys are: title, body");

    let whole = fixture("layouts/plain-messages.parquet");
    sandbox.write("cut.parquet", &whole[..whole.len() / 2]);
    let line = format!("score {SHORT} --candidate {Q4} --corpus cut.parquet");
    sandbox.refuses(&line, "not a whole Parquet");
}

#[test]
fn a_few_unusable_conversations_are_skipped_and_counted() {
    let sandbox = Sandbox::new();
    let image = json!({ "role": "user", "content": [{ "type": "image_url" }] });
    let with_image = json!({ "messages": [image] });
    sandbox.write_lines(
        "chats.jsonl",
        [chat("A", "One."), with_image, chat("B", "Two.")],
    );
    let record = sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --corpus chats.jsonl"
    ));
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 2);
    let warnings = &record["warnings"];
    assert_says(warnings, "1 of 3 items cannot be used and were skipped");
}

fn score_one_prompt(sandbox: &Sandbox, prompt: Value) -> Value {
    sandbox.write_lines("p.jsonl", [prompt]);
    sandbox.json(&format!(
        "score -m m.gguf -t 1 --n-predict 2 --no-floor --candidate {Q4} --axes trajectory \
         --prompts p.jsonl --chat-template t.jinja"
    ))
}

#[test]
fn a_prompt_brings_its_system_tools_and_messages_and_other_keys_draw_a_warning() {
    let sandbox = with_template();
    let tokens_of = |prompt: Value| {
        let record = score_one_prompt(&sandbox, prompt);
        number(&record["provenance"]["prompts"]["tokens"])
    };
    let bare = tokens_of(json!({ "prompt": "Hi" }));
    let with_system = tokens_of(json!({ "prompt": "Hi", "system": "Be brief." }));
    assert_above(with_system, bare);
    let as_messages = tokens_of(json!({ "messages": [
        { "role": "system", "content": "Be brief." },
        { "role": "user", "content": "Hi" },
    ] }));
    assert_eq!(as_messages, with_system);
    let with_tools = tokens_of(json!({ "prompt": "Hi", "tools": [{ "name": "weather" }] }));
    assert_above(with_tools, bare);

    let record = score_one_prompt(&sandbox, json!({ "prompt": "Hi", "mood": "calm" }));
    assert_says(&record["warnings"], "the key `mood` is ignored");
}
