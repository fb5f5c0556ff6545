//! What comes over HTTP. The parsers are called directly, and nothing is sent.

use super::driver::{fuzz, fuzz_text};
use refract::internals::backend::endpoint::reply;
use refract::internals::serve::request::{Kind, Request};
use serde_json::json;

#[test]
fn server_reply() {
    let token = json!({ "token": "bytes:\\xe4", "id": 5, "logprob": -0.5, "bytes": [228] });
    let message = json!({ "content": "a", "tool_calls": [{ "function": { "name": "f", "arguments": "{}" } }] });
    let columns =
        json!({ "tokens": ["token_id:7"], "token_logprobs": [-1], "top_logprobs": [{ "a": -2 }] });
    let sound = json!({ "choices": [{ "message": message, "logprobs": columns }], "message": message, "logprobs": [token] });
    fuzz_text("reply", &sound.to_string(), |text| {
        let json = serde_json::from_str(text).unwrap_or_default();
        let of_ollama = reply::of_ollama(&json);
        reply::of_openai(&json).is_ok() && of_ollama.is_ok()
    });
}

#[test]
fn requests() {
    let sound = concat!(
        r#"{"prompt": [[1, 2], "a"], "messages": [{"role": "user", "content": "a"}], "#,
        r#""n": 2, "stop": ["x"], "top_p": 0.5, "top_k": 4, "seed": 1, "max_tokens": 3}"#,
    );
    fuzz("request", sound.as_bytes(), |bytes| {
        let chat = Request::parse(Kind::Chat, bytes);
        let completion = Request::parse(Kind::Completion, bytes);
        chat.is_ok() && completion.is_ok()
    });
}
