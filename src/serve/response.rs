//! Updates from the model as OpenAI's JSON, whole or in streamed chunks.

use super::request::{Kind, Request};
use crate::generate::{Finish, Generated, ScoredToken};
use serde_json::{Value, json};

pub struct Response {
    kind: Kind,
    head: Value,
    streamed: bool,
    with_log_probs: bool,
    choices_per_prompt: usize,
    /// Of the choice under way, since the last chunk.
    pub text: String,
    pub tokens: Vec<ScoredToken>,
    offset: usize,
    opened: bool,
    usage: [usize; 3],
}

impl Response {
    pub fn new(kind: Kind, request: &Request, model: &str) -> Self {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (prefix, object) = match kind {
            Kind::Chat => (
                "chatcmpl",
                if request.stream {
                    "chat.completion.chunk"
                } else {
                    "chat.completion"
                },
            ),
            Kind::Completion => ("cmpl", "text_completion"),
        };
        Self {
            kind,
            head: json!({ "id": format!("{prefix}-{:x}", now.as_nanos()), "object": object, "created": now.as_secs(), "model": model }),
            streamed: request.stream,
            with_log_probs: request.options.log_probs.is_some(),
            choices_per_prompt: request.choices,
            text: String::new(),
            tokens: Vec::new(),
            offset: 0,
            opened: false,
            usage: [0; 3],
        }
    }

    /// Takes what has gathered as one entry of `choices`.
    pub fn choice(&mut self, index: usize, done: Option<&Generated>) -> Value {
        let finish = done.map(|done| {
            if done.finish_reason == Finish::Stop {
                "stop"
            } else {
                "length"
            }
        });
        let mut choice =
            json!({ "index": index, "logprobs": self.log_probs(), "finish_reason": finish });
        let text = std::mem::take(&mut self.text);
        match self.kind {
            Kind::Completion => choice["text"] = text.into(),
            Kind::Chat if self.opened => choice["delta"] = json!({ "content": text }),
            Kind::Chat => {
                choice[if self.streamed { "delta" } else { "message" }] =
                    json!({ "role": "assistant", "content": text })
            }
        }
        self.opened = done.is_none();
        if let Some(done) = done {
            let first = usize::from(index.is_multiple_of(self.choices_per_prompt));
            self.usage = [
                self.usage[0] + first * done.prompt_tokens,
                self.usage[1] + done.tokens.len(),
                self.usage[2] + first * done.reused_tokens,
            ];
            self.offset = 0;
        }
        choice
    }

    pub fn body(&self, choices: Vec<Value>, with_usage: bool) -> Value {
        let (mut body, [prompt, completion, cached]) = (self.head.clone(), self.usage);
        body["choices"] = choices.into();
        if with_usage {
            body["usage"] = json!({ "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion, "prompt_tokens_details": { "cached_tokens": cached } });
        }
        body
    }

    fn log_probs(&mut self) -> Value {
        let tokens = std::mem::take(&mut self.tokens);
        if !self.with_log_probs {
            return Value::Null;
        }
        if self.kind == Kind::Chat {
            let entry = |bytes: &[u8], log_prob: Option<f64>| json!({ "token": spelled(bytes), "logprob": log_prob, "bytes": bytes });
            let content = tokens.iter().map(|token| {
                let mut whole = entry(&token.bytes, token.log_prob);
                whole["top_logprobs"] = token
                    .likeliest
                    .iter()
                    .map(|(bytes, log_prob)| entry(bytes, Some(*log_prob)))
                    .collect();
                whole
            });
            return json!({ "content": content.collect::<Value>() });
        }
        let characters = |token: &ScoredToken| {
            token
                .bytes
                .iter()
                .filter(|byte| **byte & 0xc0 != 0x80)
                .count()
        };
        let offsets: Vec<usize> = tokens
            .iter()
            .map(|token| {
                self.offset += characters(token);
                self.offset - characters(token)
            })
            .collect();
        let likeliest = |token: &ScoredToken| {
            token.log_prob.map(|_| {
                token
                    .likeliest
                    .iter()
                    .map(|(bytes, log_prob)| (spelled(bytes), *log_prob))
                    .collect::<Value>()
            })
        };
        json!({
            "tokens": tokens.iter().map(|token| spelled(&token.bytes)).collect::<Value>(),
            "token_logprobs": tokens.iter().map(|token| token.log_prob).collect::<Value>(),
            "top_logprobs": tokens.iter().map(likeliest).collect::<Value>(),
            "text_offset": offsets,
        })
    }
}

/// Parts of a character are spelled out, so that two different ones never share a key.
fn spelled(bytes: &[u8]) -> String {
    std::str::from_utf8(bytes)
        .map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), Into::into)
}

pub fn error(message: &str, status: u16) -> Value {
    let kind = match status {
        401 => "authentication_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
}
