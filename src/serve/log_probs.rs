//! Scored tokens as a choice's `logprobs`, which OpenAI lays out in two ways.

use crate::generate::ScoredToken;
use serde_json::{Map, Value, json};

/// A chat's layout: one object for each token.
pub fn for_chat(tokens: &[ScoredToken]) -> Value {
    let mut content = Vec::new();
    for token in tokens {
        let mut entry = chat_entry(&token.bytes, token.log_prob);
        entry["top_logprobs"] = token
            .likeliest
            .iter()
            .map(|other| chat_entry(&other.bytes, Some(other.log_prob)))
            .collect();
        content.push(entry);
    }
    json!({ "content": content })
}

fn chat_entry(bytes: &[u8], log_prob: Option<f64>) -> Value {
    json!({ "token": spelled(bytes), "logprob": log_prob, "bytes": bytes })
}

/// A text completion's layout: parallel arrays. `text_offset` is the character at which the first
/// token starts, and is moved past the last.
pub fn for_completion(tokens: &[ScoredToken], text_offset: &mut usize) -> Value {
    let mut spellings = Vec::new();
    let mut log_probs = Vec::new();
    let mut alternatives = Vec::new();
    let mut offsets = Vec::new();
    for token in tokens {
        spellings.push(spelled(&token.bytes));
        log_probs.push(token.log_prob);
        alternatives.push(alternatives_by_spelling(token));
        offsets.push(*text_offset);
        *text_offset += characters_started(&token.bytes);
    }
    json!({
        "tokens": spellings,
        "token_logprobs": log_probs,
        "top_logprobs": alternatives,
        "text_offset": offsets,
    })
}

/// Null for a prompt's first token, which nothing predicts.
fn alternatives_by_spelling(token: &ScoredToken) -> Value {
    if token.log_prob.is_none() {
        return Value::Null;
    }
    let mut alternatives = Map::new();
    for other in &token.likeliest {
        alternatives.insert(spelled(&other.bytes), other.log_prob.into());
    }
    alternatives.into()
}

/// How many characters start in these bytes, which may begin or end inside one.
fn characters_started(bytes: &[u8]) -> usize {
    let is_utf8_continuation = |byte: u8| byte & 0b1100_0000 == 0b1000_0000;
    bytes
        .iter()
        .filter(|&&byte| !is_utf8_continuation(byte))
        .count()
}

/// A token as text. Parts of a character are spelled out as bytes, so that two different ones
/// never share a key.
fn spelled(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => format!("bytes:{}", bytes.escape_ascii()),
    }
}
