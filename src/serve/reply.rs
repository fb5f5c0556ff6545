//! Updates from the model as OpenAI's JSON, whole or in streamed chunks.

use super::log_probs;
use super::request::{Delivery, Kind, Request};
use crate::generate::{Finish, Generated, ScoredToken};
use serde_json::{Value, json};

/// Builds the JSON that answers one request.
pub struct Reply {
    kind: Kind,
    delivery: Delivery,
    /// The fields that every body or chunk starts with.
    head: Value,
    with_log_probs: bool,
    choices_per_prompt: usize,
    current: ChoiceUnderWay,
    usage: Usage,
}

#[derive(Default)]
struct ChoiceUnderWay {
    /// The text that has not gone into an entry yet.
    text: String,
    /// The tokens that have not gone into an entry yet.
    tokens: Vec<ScoredToken>,
    /// How many characters the tokens of earlier entries spell.
    text_offset: usize,
    /// Whether an earlier chunk has named the role, which a chat does only once.
    has_named_role: bool,
}

#[derive(Default)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    cached_tokens: usize,
}

impl Reply {
    pub fn new(kind: Kind, request: &Request, model_name: &str) -> Self {
        Self {
            kind,
            delivery: request.delivery,
            head: head(kind, request.delivery, model_name),
            with_log_probs: request.options.log_probs.is_some(),
            choices_per_prompt: request.choices_per_prompt,
            current: ChoiceUnderWay::default(),
            usage: Usage::default(),
        }
    }

    /// Keeps text for the next entry of the choice under way.
    pub fn push_text(&mut self, text: &str) {
        self.current.text += text;
    }

    /// Keeps a token for the next entry of the choice under way.
    pub fn push_token(&mut self, token: ScoredToken) {
        self.current.tokens.push(token);
    }

    /// An entry of `choices` that streams `text`, for a choice that goes on.
    pub fn continue_choice(&mut self, index: usize, text: String) -> Value {
        let entry = self.entry(index, text, None);
        self.current.has_named_role = true;
        entry
    }

    /// The last entry of `choices` for a choice, with all that was kept for it.
    pub fn finish_choice(&mut self, index: usize, generated: &Generated) -> Value {
        let finish_reason = match generated.finish_reason {
            Finish::Stop => "stop",
            Finish::Length | Finish::Cancelled => "length",
        };
        let text = std::mem::take(&mut self.current.text);
        let entry = self.entry(index, text, Some(finish_reason));
        self.current = ChoiceUnderWay::default();

        // A prompt counts once, however many choices answer it.
        if index.is_multiple_of(self.choices_per_prompt) {
            self.usage.prompt_tokens += generated.prompt_tokens;
            self.usage.cached_tokens += generated.reused_tokens;
        }
        self.usage.completion_tokens += generated.tokens.len();
        entry
    }

    /// A body or a chunk that holds these entries.
    pub fn body(&self, choices: Vec<Value>) -> Value {
        let mut body = self.head.clone();
        body["choices"] = choices.into();
        body
    }

    /// As [`Self::body`], with the counts of tokens over the finished choices.
    pub fn body_with_usage(&self, choices: Vec<Value>) -> Value {
        let usage = &self.usage;
        let mut body = self.body(choices);
        body["usage"] = json!({
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
        });
        body
    }

    fn entry(&mut self, index: usize, text: String, finish_reason: Option<&str>) -> Value {
        let mut entry = json!({
            "index": index,
            "logprobs": self.take_log_probs(),
            "finish_reason": finish_reason,
        });
        match (self.kind, self.delivery) {
            (Kind::Completion, _) => entry["text"] = text.into(),
            (Kind::Chat, Delivery::Whole) => {
                entry["message"] = json!({ "role": "assistant", "content": text });
            }
            (Kind::Chat, Delivery::Streamed { .. }) if self.current.has_named_role => {
                entry["delta"] = json!({ "content": text });
            }
            (Kind::Chat, Delivery::Streamed { .. }) => {
                entry["delta"] = json!({ "role": "assistant", "content": text });
            }
        }
        entry
    }

    fn take_log_probs(&mut self) -> Value {
        let tokens = std::mem::take(&mut self.current.tokens);
        if !self.with_log_probs {
            return Value::Null;
        }
        match self.kind {
            Kind::Chat => log_probs::for_chat(&tokens),
            Kind::Completion => log_probs::for_completion(&tokens, &mut self.current.text_offset),
        }
    }
}

fn head(kind: Kind, delivery: Delivery, model_name: &str) -> Value {
    let id_prefix = match kind {
        Kind::Chat => "chatcmpl",
        Kind::Completion => "cmpl",
    };
    let object = match (kind, delivery) {
        (Kind::Chat, Delivery::Whole) => "chat.completion",
        (Kind::Chat, Delivery::Streamed { .. }) => "chat.completion.chunk",
        (Kind::Completion, _) => "text_completion",
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    json!({
        "id": format!("{id_prefix}-{:x}", now.as_nanos()),
        "object": object,
        "created": now.as_secs(),
        "model": model_name,
    })
}
