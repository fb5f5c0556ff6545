//! Tokens that a model's metadata bans from its answers.

use crate::sandbox::*;
use refract::internals::model::gguf::{Kind, Value as Setting};
use serde_json::Value;

/// Rewrites `m.gguf`, so that it suppresses every token but the letters from `a` to `z`.
pub fn allow_only_small_letters(sandbox: &Sandbox) {
    let file = sandbox.open_model("m.gguf");
    let is_allowed = |token: &Setting| matches!(token.as_text().unwrap().as_bytes(), [b'a'..=b'z']);
    let mut suppressed = Vec::new();
    for (id, token) in (0..).zip(file.vocabulary()) {
        if !is_allowed(token) {
            suppressed.push(id);
        }
    }
    suppress(sandbox, "m.gguf", suppressed);
}

pub fn suppress(sandbox: &Sandbox, model: &str, tokens: impl IntoIterator<Item = i32>) {
    sandbox.with_header(model, |header| {
        let ids = Setting::Array(Kind::I32, tokens.into_iter().map(Setting::from).collect());
        header.set("tokenizer.ggml.suppress_tokens", ids);
    });
}

#[track_caller]
pub fn assert_small_letters(text: &Value, count: usize) {
    let text = text.as_str().unwrap();
    assert_eq!(text.len(), count, "{text}");
    assert!(text.bytes().all(|byte| byte.is_ascii_lowercase()), "{text}");
}

#[test]
fn suppressed_tokens_are_never_written() {
    let sandbox = Sandbox::new();
    allow_only_small_letters(&sandbox);
    for sampling in ["", "--temp 1.5"] {
        let chat = sandbox.json(&format!("chat -m m.gguf -t 1 -n 20 -p Hello {sampling}"));
        assert_small_letters(&chat["text"], 20);
    }

    let record = sandbox.json(&format!(
        "score {SHORT} --axes trajectory,needle --needle-lengths 256 --needle-trials 1 --no-cache \
         --candidate ctk=f16"
    ));
    let same = &record["candidates"][0];
    assert_eq!(number(&same["trajectory"]["score"]), 100.0);
    assert_eq!(number(&same["trajectory"]["mean_kld"]), 0.0);
    let floor_kld = number(&record["floor"]["trajectory"]["mean_kld"]);
    assert_below(floor_kld, 1e-3);
    for answer in column(&same["trajectory"]["per_prompt"], "agreed_text") {
        assert_small_letters(&answer, 8);
    }
    assert_small_letters(&same["needle"]["cells"][0]["trials"][0]["answer"], 24);
}
