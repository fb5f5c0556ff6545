//! Stand-ins for the engines that cannot run here, written from their source. Each runs `m.gguf`.

use crate::sandbox::http::{Request, answer_each, listen, response};
use crate::sandbox::*;
use rand::Rng;
use refract::internals::llama::{Context, Load, Model, Shape};
use refract::internals::seeded;
use refract::internals::spec::Variant;
use refract::internals::stats::{likeliest, log_sum_exp};
use serde_json::{Map, Value, json};
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Vllm,
    Sglang,
    /// Conversations only, and none but OpenAI's own settings.
    Hosted,
}

#[derive(Clone, Copy)]
pub struct StandIn {
    pub engine: Engine,
    /// Whatever a request says.
    pub forced_top_k: Option<usize>,
    pub forced_temperature: Option<f64>,
    pub gives_log_probs: bool,
    /// The most alternatives that it takes.
    pub cap: usize,
    /// What its template puts before a conversation.
    pub preamble: &'static str,
    /// Changes each completion before it is sent.
    pub tamper: fn(&mut Value),
}

impl StandIn {
    pub fn of(engine: Engine) -> Self {
        Self {
            engine,
            forced_top_k: None,
            forced_temperature: None,
            gives_log_probs: true,
            cap: 20,
            preamble: "",
            tamper: |_| {},
        }
    }

    /// Gives its spec.
    pub fn start(self, sandbox: &Sandbox) -> String {
        let path = sandbox.path("m.gguf");
        let url = listen(move |listener| {
            let mut running = Running {
                stand_in: self,
                context: context_of(&path, ""),
            };
            answer_each(&listener, |request| running.answer(request));
        });
        format!("url={url}/v1")
    }
}

pub fn context_of(model: &Path, spec: &str) -> Context {
    let variant: Variant = spec.parse().unwrap();
    let model = Model::load(model, &variant, Load::Weights).unwrap();
    Context::new(&model, &variant, Shape::single(512, 1, 1)).unwrap()
}

pub fn log_softmax(logits: &[f32], temperature: f64) -> Vec<f64> {
    let scaled = Vec::from_iter(logits.iter().map(|logit| logit / temperature as f32));
    let total = log_sum_exp(&scaled);
    scaled
        .iter()
        .map(|&logit| f64::from(logit) - total)
        .collect()
}

/// One token of a reply, with the figures of all tokens at its place.
struct Position {
    token: u32,
    log_probs: Vec<f64>,
    likeliest: Vec<u32>,
}

struct Running {
    stand_in: StandIn,
    context: Context,
}

impl Running {
    fn answer(&mut self, request: &Request) -> Vec<u8> {
        let engine = self.stand_in.engine;
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let is_chat = match request.path.as_str() {
            "/v1/models" => {
                let owner = ["vllm", "sglang", "system"][engine as usize];
                let listing = json!({ "data": [{ "id": "tiny", "owned_by": owner }] });
                return response(200, "", listing.to_string().as_bytes());
            }
            "/v1/chat/completions" => true,
            "/v1/completions" if engine != Engine::Hosted => false,
            _ => return response(404, "", br#"{"detail": "Not Found"}"#),
        };
        if let Some(message) = self.refusal(&body) {
            let error = match engine {
                Engine::Sglang => json!({ "object": "error", "message": message }),
                Engine::Vllm | Engine::Hosted => json!({ "error": { "message": message } }),
            };
            return response(400, "", error.to_string().as_bytes());
        }
        let mut completion = self.complete(&body, is_chat);
        (self.stand_in.tamper)(&mut completion);
        response(200, "", completion.to_string().as_bytes())
    }

    fn refusal(&self, body: &Value) -> Option<&'static str> {
        let top_k = body["top_k"].as_i64();
        match self.stand_in.engine {
            _ if body["model"] != "tiny" => Some("the model does not exist"),
            _ if alternatives(body).is_some_and(|count| count > self.stand_in.cap) => {
                Some("too many logprobs")
            }
            Engine::Sglang if top_k == Some(0) => Some("top_k must be -1 or at least 1"),
            Engine::Sglang if body["max_tokens"] == 0 => Some("max_tokens must be positive"),
            Engine::Hosted if top_k.is_some() => Some("unrecognized argument: top_k"),
            _ => None,
        }
    }

    fn prompt_of(&self, body: &Value) -> Vec<u32> {
        if let Ok(tokens) = serde_json::from_value(body["prompt"].clone()) {
            return tokens;
        }
        let mut text = body["prompt"].as_str().unwrap_or_default().to_string();
        if let Some(messages) = body["messages"].as_array() {
            text += self.stand_in.preamble;
            for message in messages {
                let [role, content] = ["role", "content"].map(|key| message[key].as_str().unwrap());
                text += &format!("<|im_start|>{role}\n{content}<|im_end|>\n");
            }
            text += "<|im_start|>assistant\n";
        }
        self.context.model().vocab().prompt(&text).unwrap()
    }

    fn complete(&mut self, body: &Value, is_chat: bool) -> Value {
        let mut tokens = self.prompt_of(body);
        let prompt_tokens = tokens.len();
        let mut positions = Vec::new();
        self.context.clear();
        let mut fed = 0;
        while body["echo"] == true && fed + 1 < prompt_tokens {
            let logits = self.context.prefill(0, &tokens[..=fed], fed).unwrap();
            fed += 1;
            positions.push(self.position(tokens[fed], &logits, body));
        }

        let mut rng = seeded::stream(body["seed"].as_u64().unwrap_or(0), "stand-in");
        let mut finish_reason = "length";
        for _ in 0..body["max_tokens"].as_u64().unwrap() {
            let logits = self.context.prefill(0, &tokens, fed).unwrap();
            fed = tokens.len();
            let token = self.draw(&logits, body, rng.random());
            positions.push(self.position(token, &logits, body));
            if self.context.model().vocab().ends_generation(token) {
                finish_reason = "stop";
                break;
            }
            tokens.push(token);
        }

        let text = self.context.model().vocab().text(&tokens[prompt_tokens..]);
        let mut choice = json!({ "finish_reason": finish_reason, "logprobs": null });
        if is_chat {
            choice["message"] = json!({ "role": "assistant", "content": text, "tool_calls": [] });
        } else {
            choice["text"] = text.into();
        }
        if self.stand_in.gives_log_probs && alternatives(body).is_some() {
            choice["logprobs"] = if is_chat {
                self.as_entries(&positions, body)
            } else {
                self.as_columns(&positions, tokens[0], body)
            };
        }
        json!({ "choices": [choice], "usage": { "prompt_tokens": prompt_tokens } })
    }

    fn temperature(&self, body: &Value) -> f64 {
        self.stand_in
            .forced_temperature
            .or(body["temperature"].as_f64())
            .unwrap_or(0.7)
    }

    fn draw(&self, logits: &[f32], body: &Value, mut share: f64) -> u32 {
        let temperature = self.temperature(body);
        // Where a request is silent, the model's `generation_config.json` holds.
        let is_silent = body["top_k"].is_null() && self.stand_in.engine != Engine::Hosted;
        let top_k = self.stand_in.forced_top_k.or(is_silent.then_some(5));
        let kept = likeliest(logits, top_k.unwrap_or(logits.len()));
        if temperature == 0.0 {
            return kept[0];
        }
        let of_kept = Vec::from_iter(kept.iter().map(|&token| logits[token as usize]));
        let place = log_softmax(&of_kept, temperature)
            .iter()
            .position(|log_prob| {
                share -= log_prob.exp();
                share < 0.0
            });
        kept[place.unwrap_or(0)]
    }

    fn position(&self, token: u32, logits: &[f32], body: &Value) -> Position {
        let count = alternatives(body).unwrap_or(0);
        let mut listed = likeliest(logits, count.max(1));
        if self.stand_in.engine == Engine::Vllm {
            listed.retain(|&other| other != token);
            listed.insert(0, token);
        }
        listed.truncate(count);
        let is_tempered = self.stand_in.engine == Engine::Sglang && self.temperature(body) > 0.0;
        let temperature = if is_tempered {
            self.temperature(body)
        } else {
            1.0
        };
        Position {
            token,
            log_probs: log_softmax(logits, temperature),
            likeliest: listed,
        }
    }

    fn spelling(&self, token: u32, body: &Value) -> String {
        if body["return_tokens_as_token_ids"] == true {
            return format!("token_id:{token}");
        }
        self.context.model().vocab().text(&[token])
    }

    fn as_entries(&self, positions: &[Position], body: &Value) -> Value {
        let entry = |token: u32, position: &Position| {
            let spelling = self.spelling(token, body);
            let bytes = match self.stand_in.engine {
                Engine::Hosted => self.context.model().vocab().piece(token),
                Engine::Vllm | Engine::Sglang => spelling.clone().into_bytes(),
            };
            json!({ "token": spelling, "bytes": bytes, "logprob": position.log_probs[token as usize] })
        };
        let mut content = Vec::new();
        for position in positions {
            let mut of_drawn = entry(position.token, position);
            of_drawn["top_logprobs"] = position
                .likeliest
                .iter()
                .map(|&token| entry(token, position))
                .collect();
            content.push(of_drawn);
        }
        json!({ "content": content })
    }

    fn as_columns(&self, positions: &[Position], first: u32, body: &Value) -> Value {
        let mut spellings = Vec::new();
        let mut log_probs = Vec::new();
        let mut tops = Vec::new();
        if body["echo"] == true {
            spellings.push(self.spelling(first, body));
            log_probs.push(None);
            tops.push(None);
        }
        for position in positions {
            spellings.push(self.spelling(position.token, body));
            log_probs.push(Some(position.log_probs[position.token as usize]));
            let pair = |&token: &u32| {
                (
                    self.spelling(token, body),
                    position.log_probs[token as usize].into(),
                )
            };
            tops.push(Some(Map::from_iter(position.likeliest.iter().map(pair))));
        }
        json!({ "tokens": spellings, "token_logprobs": log_probs, "top_logprobs": tops })
    }
}

/// `None` if the request asks for no log-probabilities.
fn alternatives(body: &Value) -> Option<usize> {
    let count = match &body["logprobs"] {
        Value::Bool(true) => body["top_logprobs"].as_u64().unwrap_or(0),
        other => other.as_u64()?,
    };
    Some(count as usize)
}
