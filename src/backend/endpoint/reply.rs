//! Reads a completion out of each engine's JSON. Nothing in it is trusted yet.

use crate::input::conversation::{Call, Message};
use crate::input::data::read_calls;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// OpenAI and vLLM give -9999 for what they do not know.
const LEAST_REAL_LOG_PROB: f64 = -1000.0;
/// Rounding can lift a sure token's figure just above 0.
const MOST_REAL_LOG_PROB: f64 = 1e-2;
const NO_ANSWER: &str = "the server's reply holds no answer; see its log";

#[derive(Debug, Default)]
pub struct Reply {
    /// With any reasoning that the server set apart put back before it.
    pub text: String,
    pub calls: Vec<Call>,
    /// Whether the model ended it itself.
    pub ended: bool,
    pub prompt_tokens: Option<usize>,
    /// By the server's own count.
    pub answer_tokens: Option<usize>,
    /// Empty without log-probabilities.
    pub tokens: Vec<Told>,
}

impl Reply {
    /// Whether the server wrote tokens that it does not tell of, as when it takes markers out.
    pub fn lacks_tokens(&self) -> bool {
        // An engine may leave out the closing token, and join the parts of a character.
        let bytes = self
            .tokens
            .iter()
            .flat_map(|told| told.bytes.iter().flatten());
        let excused = usize::from(self.ended) + bytes.filter(|byte| !byte.is_ascii()).count();
        self.answer_tokens
            .is_some_and(|count| count > self.tokens.len() + excused)
    }
}

/// A token as a server tells of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Told {
    pub id: Option<u64>,
    pub bytes: Option<Vec<u8>>,
    /// `None` for a placeholder.
    pub log_prob: Option<f64>,
    pub alternatives: Vec<Told>,
}

pub fn of_openai(json: &Value) -> Result<Reply> {
    let choice = &json["choices"][0];
    let message = &choice["message"];
    ensure!(message.is_object() || choice["text"].is_string(), NO_ANSWER);
    if let Some(why @ ("abort" | "error" | "content_filter")) = choice["finish_reason"].as_str() {
        bail!("the server broke its answer off ({why}); see its log");
    }
    let log_probs = &choice["logprobs"];
    Ok(Reply {
        text: whole_text(message, choice["text"].as_str()),
        calls: calls_in(message)?,
        ended: choice["finish_reason"] != "length",
        prompt_tokens: count(&json["usage"]["prompt_tokens"]),
        answer_tokens: count(&json["usage"]["completion_tokens"]),
        tokens: match log_probs["content"].as_array() {
            Some(entries) => entries.iter().map(of_entry).collect(),
            None => of_columns(log_probs),
        },
    })
}

pub fn of_ollama(json: &Value) -> Result<Reply> {
    let message = json.get("message").unwrap_or(json);
    ensure!(
        message["content"].is_string() || json["response"].is_string(),
        NO_ANSWER
    );
    ensure!(
        json["done"] != false,
        "the server broke its answer off; see its log"
    );
    Ok(Reply {
        answer_tokens: count(&json["eval_count"]),
        text: whole_text(message, json["response"].as_str()),
        calls: calls_in(message)?,
        ended: json["done_reason"] != "length",
        prompt_tokens: count(&json["prompt_eval_count"]),
        tokens: members(&json["logprobs"]).iter().map(of_entry).collect(),
    })
}

fn members(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// No prompt is empty, so 0 is a server's way not to say.
fn count(value: &Value) -> Option<usize> {
    value
        .as_u64()
        .filter(|&count| count > 0)
        .map(|count| count as usize)
}

fn calls_in(message: &Value) -> Result<Vec<Call>> {
    read_calls(message["tool_calls"].clone()).context("the server's reply has a call that is none")
}

fn whole_text(message: &Value, plain: Option<&str>) -> String {
    let content = message["content"].as_str().or(plain).unwrap_or_default();
    let mut reasonings = Message::REASONING_KEYS
        .iter()
        .filter_map(|key| message[key].as_str());
    let Some(reasoning) = reasonings.find(|text| !text.is_empty()) else {
        return content.into();
    };
    if content.is_empty() && members(&message["tool_calls"]).is_empty() {
        return format!("<think>{reasoning}");
    }
    format!("<think>{reasoning}</think>{content}")
}

fn real(log_prob: &Value) -> Option<f64> {
    let real_range = LEAST_REAL_LOG_PROB..=MOST_REAL_LOG_PROB;
    let value = log_prob
        .as_f64()
        .filter(|value| real_range.contains(value))?;
    Some(value.min(0.0))
}

/// vLLM spells an id as `token_id:7`, and OpenAI a part of a character as `bytes:\xe4`.
fn of_spelling(spelling: &str, log_prob: &Value) -> Told {
    let id = spelling
        .strip_prefix("token_id:")
        .and_then(|id| id.parse().ok());
    let bytes = match spelling.strip_prefix("bytes:") {
        Some(escaped) if escaped.contains("\\x") => unescaped(escaped),
        _ => spelling.as_bytes().to_vec(),
    };
    Told {
        id,
        bytes: id.is_none().then_some(bytes),
        log_prob: real(log_prob),
        alternatives: Vec::new(),
    }
}

fn unescaped(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for found in crate::pattern!(r"(?s)\\x([0-9a-f]{2})|.").captures_iter(text) {
        match found.get(1) {
            Some(hex) => bytes.extend(u8::from_str_radix(hex.as_str(), 16)),
            None => bytes.extend(found[0].bytes()),
        }
    }
    bytes
}

/// From the layout with one object for each token.
fn of_entry(entry: &Value) -> Told {
    let spelling = entry["token"].as_str();
    let mut told = of_spelling(spelling.unwrap_or_default(), &entry["logprob"]);
    if told.id.is_none() {
        told.id = entry["id"].as_u64();
        let given = serde_json::from_value::<Vec<u8>>(entry["bytes"].clone()).ok();
        // Beside an id, mlx_lm gives the vocabulary's own spelling, such as `Ġthe`.
        let is_spelled = spelling.is_some() && told.id.is_none();
        told.bytes = given.or(told.bytes.filter(|_| is_spelled));
    }
    told.alternatives = members(&entry["top_logprobs"])
        .iter()
        .map(of_entry)
        .collect();
    told
}

/// From the older layout, with one list for each field.
fn of_columns(log_probs: &Value) -> Vec<Told> {
    let mut tokens = Vec::new();
    for (place, spelling) in members(&log_probs["tokens"]).iter().enumerate() {
        let mut told = of_spelling(
            spelling.as_str().unwrap_or_default(),
            &log_probs["token_logprobs"][place],
        );
        for (spelling, log_prob) in log_probs["top_logprobs"][place]
            .as_object()
            .into_iter()
            .flatten()
        {
            told.alternatives.push(of_spelling(spelling, log_prob));
        }
        tokens.push(told);
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_spelling_of_a_token_is_read() {
        let id_and_bytes = |entry: Value| {
            let told = of_entry(&entry);
            (told.id, told.bytes)
        };
        let cases = [
            (json!({ "token": "a" }), (None, Some(b"a".to_vec()))),
            (
                json!({ "token": "", "id": 5, "bytes": [228] }),
                (Some(5), Some(vec![228])),
            ),
            (
                json!({ "token": "bytes: \\xe4" }),
                (None, Some(vec![32, 228])),
            ),
            (
                json!({ "token": "token_id:7", "bytes": [116] }),
                (Some(7), None),
            ),
            (json!({ "token": "Ġthe", "id": 9 }), (Some(9), None)),
        ];
        for (entry, expected) in cases {
            assert_eq!(id_and_bytes(entry), expected);
        }
    }

    #[test]
    fn placeholders_are_no_figures() {
        for placeholder in [
            json!(-9999.0),
            json!(-3.4e38),
            json!(null),
            json!(0.5),
            json!("NaN"),
        ] {
            assert_eq!(real(&placeholder), None);
        }
        assert_eq!(real(&json!(1e-7)), Some(0.0));
    }

    #[test]
    fn reasoning_that_never_ended_stays_open() {
        let text =
            |content: &str| whole_text(&json!({ "content": content, "reasoning": "Hm" }), None);
        assert_eq!(text(""), "<think>Hm");
        assert_eq!(text("4"), "<think>Hm</think>4");
    }
}
