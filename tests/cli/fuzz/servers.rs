//! What comes over HTTP. The parsers are called directly, and nothing is sent.

use super::driver::{fuzz, fuzz_text, fuzz_texts};
use crate::sandbox::Sandbox;
use refract::internals::backend::Engine;
use refract::internals::backend::endpoint::client::{self, Received};
use refract::internals::backend::endpoint::matching::Matcher;
use refract::internals::backend::endpoint::{probing, reply};
use refract::internals::llama::tokenizer;
use refract::internals::model::hub;
use refract::internals::net::retry::retry_after;
use refract::internals::net::{Response, header_of};
use refract::internals::serve::request::{Kind, Request};
use serde_json::json;
use ureq::http::{StatusCode, Uri};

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
    fuzz_replies_to_probes();
    fuzz_matching_of_tokens();
}

/// A list of models, and the refusal of a setting.
fn fuzz_replies_to_probes() {
    let sound = json!({
        "data": [{ "id": "m:1", "owned_by": "vllm" }],
        "error": { "message": "é: top_k must be -1", "code": 400 },
    });
    fuzz_text("probe", &sound.to_string(), |text| {
        let _ = client::message_in(text);
        let listing = Received {
            json: serde_json::from_str(text).unwrap_or_default(),
            software: String::new(),
        };
        probing::engine_of(&listing) == Engine::Vllm
    });
}

/// Two of the reply's tokens have lost their bytes, which must then be found in its text.
fn fuzz_matching_of_tokens() {
    let alternatives = json!([{ "id": 7, "logprob": -2 }, { "token": "c", "logprob": -3 }]);
    let tokens = json!([
        { "token": "ab", "logprob": -1, "top_logprobs": alternatives },
        { "token": "\u{fffd}", "logprob": -1 },
        { "token": "\u{fffd}", "logprob": -1 },
        { "token": " c", "logprob": -1, "bytes": [32, 99] },
    ]);
    let sound = json!({ "response": "abé c", "eval_count": 4, "logprobs": tokens });
    let model = tokenizer::load(&Sandbox::new().open_model("m.gguf")).unwrap();
    let matcher = Matcher::new(model.vocab());
    fuzz_text("matching", &sound.to_string(), |text| {
        let json = serde_json::from_str(text).unwrap_or_default();
        reply::of_ollama(&json).is_ok_and(|reply| matcher.sample(&reply, 3).is_ok())
    });
}

/// A response with one header. `None` if HTTP does not allow that header.
fn response_with(name: &str, value: &str) -> Option<Response> {
    let head = ureq::http::Response::builder()
        .status(StatusCode::PARTIAL_CONTENT)
        .header(name, value);
    head.body(ureq::Body::builder().data("")).ok()
}

/// Whether any parser makes sense of a line such as `retry-after: 1`.
fn is_known_header(line: &str) -> bool {
    let (name, value) = line.split_once(": ").unwrap_or((line, ""));
    let Some(response) = response_with(name, value) else {
        return false;
    };
    let asked = Uri::from_static("https://hub.invalid/o/n/resolve/main/a.gguf");
    let location = header_of(&response, "location");
    location.is_some_and(|location| hub::http::resolve(&asked, location).is_ok())
        || retry_after(&response).is_some()
        || hub::http::rate_limit_reset(&response).is_some()
        || hub::download::first_byte(&response).is_some()
        || hub::download::file_size(&response).is_some()
}

#[test]
fn response_headers() {
    let lines = [
        "retry-after: 120",
        "retry-after: Wed, 21 Oct 2015 07:28:00 GMT",
        r#"ratelimit: "api";r=0;t=30"#,
        "content-range: bytes 100-199/200",
        "x-linked-size: 200",
        "location: //storage.invalid:443/a?b=1",
        "location: b/1.gguf",
    ];
    fuzz_texts("headers", &lines.map(String::from), is_known_header);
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
