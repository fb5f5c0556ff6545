//! What of several sources, and of a folder, is scored.

use crate::sandbox::*;
use serde_json::{Value, json};

fn score(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.json(&format!(
        "score {SHORT} --candidate {Q4} --axes kld --no-floor --per-token {flags}"
    ))
}

#[test]
fn each_source_gets_a_share_and_only_what_was_scored_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("code/long.txt", prose(40_000));
    sandbox.write_lines("chats.jsonl", [chat("A", "12345")]);
    let both = score(&sandbox, "--corpus code --corpus chats.jsonl --chunks 6");
    assert_says(scored_text(&both), "12345");

    sandbox.write_lines("other.jsonl", [chat("B", "67890")]);
    let three_sources = "--corpus code --corpus chats.jsonl --corpus other.jsonl";
    let crowded = score(&sandbox, &format!("{three_sources} --chunks 2"));
    assert_says(&crowded["warnings"], "nothing of other.jsonl is scored");
    assert_never_says(&crowded["provenance"]["corpus"]["name"], "other.jsonl");
}

#[test]
fn a_folders_own_report_is_not_scored() {
    let sandbox = Sandbox::new();
    sandbox.write("docs/a.txt", prose(2000));
    let corpus_of_run_with = |output: &str| {
        let flags = format!("--corpus docs --chunks all --out docs/report {output}");
        score(&sandbox, &flags)["provenance"]["corpus"].take()
    };
    let first = corpus_of_run_with("--html-out docs/page.html");
    let beside_the_page = corpus_of_run_with("--json-out docs/theirs.json");
    assert_eq!(beside_the_page, first);
    let beside_the_json = corpus_of_run_with("--json-out docs/theirs.json");
    assert_eq!(beside_the_json, first);
}

#[test]
fn of_a_data_sets_folder_the_data_is_scored_and_not_its_readme() {
    let sandbox = Sandbox::new();
    sandbox.write("set/README.md", prose(4000));
    let three_conversations = fixture("layouts/plain-messages.parquet");
    sandbox.write("set/data/train.parquet", three_conversations);
    let record = score(&sandbox, "--corpus set --chunks all");
    assert_eq!(record["candidates"][0]["kld"]["chunks"], 3);
    assert_says(&record["warnings"], "skipped README.md");
}

#[test]
fn data_is_known_by_what_it_holds_whatever_its_name() {
    let sandbox = Sandbox::new();
    sandbox.write_lines("set/chats.txt", [chat("A", "One."), chat("B", "Two.")]);
    for path in ["set", "set/chats.txt"] {
        let record = score(&sandbox, &format!("--corpus {path}"));
        assert_never_says(scored_text(&record), "role");
    }
}

#[test]
fn unknown_data_is_skipped_in_a_source_tree_and_refused_where_it_is_most() {
    let sandbox = Sandbox::new();
    let unknown_data = json!([{ "x": 1 }, { "x": 2 }]);
    sandbox.write("tree/fixture.json", unknown_data.to_string());
    let line = format!("score {SHORT} --candidate {Q4} --corpus tree");
    sandbox.refuses(&line, "its items have none of");

    sandbox.write("tree/main.txt", prose(2000));
    let record = score(&sandbox, "--corpus tree");
    assert_says(&record["warnings"], "skipped 1 data file");
}

#[test]
fn the_start_of_a_huge_file_has_the_tokens_that_it_has_alone() {
    let sandbox = Sandbox::new();
    let text = prose(40_000);
    sandbox.write("short.txt", &text);
    sandbox.write("long.txt", text.repeat(100));
    let short = score(&sandbox, "--corpus short.txt --chunks 4");
    let long = score(&sandbox, "--corpus long.txt --chunks 4");
    assert_eq!(scored_text(&short), scored_text(&long));
    let token_count = &long["provenance"]["corpus"]["tokens"];
    assert!(token_count.is_null(), "the whole file was tokenized");
}

#[test]
fn other_tokenizer_settings_draw_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.with_header("other.gguf", |header| {
        header.set("tokenizer.ggml.add_bos_token", false);
        header.set("tokenizer.chat_template", "{{ messages }}");
    });
    let record = sandbox.json(&format!(
        "score {SHORT} --chunks 2 --axes kld --candidate model=other.gguf"
    ));
    let warnings = &record["warnings"];
    assert_says(
        warnings,
        "tokenizer.ggml.add_bos_token (false against true)",
    );
    assert_says(warnings, "tokenizer.chat_template");
}
