//! One completion, as each engine wants it asked for.

use super::client::Client;
use super::reply::{self, Reply};
use crate::backend::{Engine, Route, Server};
use crate::input::conversation::{Conversation, Message};
use anyhow::Result;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub enum Prompt<'a> {
    /// For the server's own template.
    Chat(&'a Conversation),
    Text(&'a str),
}

#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub prompt: Prompt<'a>,
    pub most_tokens: usize,
    /// With one, it draws from the whole distribution. Without, it is greedy.
    pub seed: Option<u32>,
    pub route: Route,
}

/// A server, as far as it is known.
pub struct Session {
    pub client: Client,
    pub server: Server,
    pub template_variables: Map<String, Value>,
}

impl Session {
    pub fn ask(&self, ask: Ask) -> Result<Reply> {
        match self.server.engine {
            // Its OpenAI routes drop the settings that switch off top-k and the penalty.
            Engine::Ollama => {
                let path = match ask.prompt {
                    Prompt::Chat(_) => "/api/chat",
                    Prompt::Text(_) => "/api/generate",
                };
                let url = self.client.own_route(path);
                reply::of_ollama(&self.client.post(
                    &url,
                    &self.ollama_body(ask),
                    ask.most_tokens,
                )?)
            }
            Engine::MlxLm if ask.route.alternatives.is_some_and(|count| count > 0) => {
                self.ask_twice(ask)
            }
            _ => self.ask_as_openai(ask),
        }
    }

    /// mlx_lm tells either what it drew or what was likeliest. The same seed draws the same again.
    fn ask_twice(&self, ask: Ask) -> Result<Reply> {
        let route = Route {
            alternatives: Some(0),
            ..ask.route
        };
        let mut drawn = self.ask_as_openai(Ask { route, ..ask })?;
        let listed = self.ask_as_openai(ask)?;
        if listed.text == drawn.text && listed.tokens.len() == drawn.tokens.len() {
            for (token, with_list) in drawn.tokens.iter_mut().zip(listed.tokens) {
                token.alternatives = with_list.alternatives;
            }
        }
        Ok(drawn)
    }

    fn ask_as_openai(&self, ask: Ask) -> Result<Reply> {
        let url = self.client.route(match ask.prompt {
            Prompt::Chat(_) => "/chat/completions",
            Prompt::Text(_) => "/completions",
        });
        reply::of_openai(
            &self
                .client
                .post(&url, &self.openai_body(ask), ask.most_tokens)?,
        )
    }

    /// The log-probability of each of these tokens, with the server's spelling of it.
    pub fn echo(&self, tokens: &[u32]) -> Result<Reply> {
        let mut body = self.body_with_model();
        body["prompt"] = tokens.into();
        body["echo"] = true.into();
        body["logprobs"] = 1.into();
        // SGLang takes no fewer.
        body["max_tokens"] = 1.into();
        // It applies the temperature to its figures.
        body["temperature"] = 1.into();
        let url = self.client.route("/completions");
        reply::of_openai(&self.client.post(&url, &body, tokens.len())?)
    }

    /// What the server's template makes of a conversation, if its engine has a way to tell.
    pub fn rendering(&self, conversation: &Conversation) -> Result<Option<String>> {
        let ask = Ask {
            prompt: Prompt::Chat(conversation),
            most_tokens: 1,
            seed: None,
            route: Route::default(),
        };
        let text_at = |path: &str, body: &Value, place: &str| {
            let reply = self.client.post(&self.client.own_route(path), body, 0)?;
            anyhow::Ok(
                reply
                    .pointer(place)
                    .and_then(Value::as_str)
                    .map(String::from),
            )
        };
        match self.server.engine {
            Engine::LlamaServer => text_at("/apply-template", &self.openai_body(ask), "/prompt"),
            Engine::Ollama => {
                let mut body = self.ollama_body(ask);
                body["_debug_render_only"] = true.into();
                text_at("/api/chat", &body, "/_debug_info/rendered_template")
            }
            _ => Ok(None),
        }
    }

    fn body_with_model(&self) -> Value {
        match &self.server.model {
            Some(model) => json!({ "model": model }),
            None => json!({}),
        }
    }

    fn openai_body(&self, ask: Ask) -> Value {
        let engine = self.server.engine;
        let mut body = self.body_with_model();
        match ask.prompt {
            Prompt::Text(text) => body["prompt"] = text.into(),
            Prompt::Chat(conversation) => {
                add_conversation(&mut body, conversation, |arguments| {
                    arguments.to_string().into()
                });
                if !self.template_variables.is_empty() {
                    body["chat_template_kwargs"] = self.template_variables.clone().into();
                }
            }
        }
        body["max_tokens"] = ask.most_tokens.into();
        add_sampling(&mut body, ask.seed);
        if ask.route.takes_sampler_settings {
            // Each refuses the other's way to say "all".
            body["top_k"] = if matches!(engine, Engine::MlxLm | Engine::LlamaServer) {
                0
            } else {
                -1
            }
            .into();
            body["min_p"] = 0.0.into();
            let penalty = if engine == Engine::LlamaServer {
                "repeat_penalty"
            } else {
                "repetition_penalty"
            };
            body[penalty] = 1.0.into();
        }
        let Some(alternatives) = ask.route.alternatives else {
            return body;
        };
        if matches!(ask.prompt, Prompt::Text(_)) && engine != Engine::MlxLm {
            body["logprobs"] = alternatives.into();
        } else {
            add_log_probs(&mut body, alternatives);
        }
        if engine == Engine::Vllm {
            body["return_tokens_as_token_ids"] = true.into();
        }
        body
    }

    fn ollama_body(&self, ask: Ask) -> Value {
        let mut body = self.body_with_model();
        body["stream"] = false.into();
        match ask.prompt {
            Prompt::Chat(conversation) => {
                add_conversation(&mut body, conversation, Value::clone);
                if let Some(thinks) = self.template_variables.get("enable_thinking") {
                    body["think"] = thinks.clone();
                }
            }
            Prompt::Text(text) => {
                body["prompt"] = text.into();
                body["raw"] = true.into();
            }
        }
        body["options"] = json!({ "num_predict": ask.most_tokens, "top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0 });
        add_sampling(&mut body["options"], ask.seed);
        if let Some(alternatives) = ask.route.alternatives {
            add_log_probs(&mut body, alternatives);
        }
        body
    }
}

/// Every setting is spelled out, since servers have defaults of their own.
fn add_sampling(settings: &mut Value, seed: Option<u32>) {
    settings["temperature"] = if seed.is_some() { 1.0 } else { 0.0 }.into();
    settings["top_p"] = 1.0.into();
    settings["presence_penalty"] = 0.0.into();
    settings["frequency_penalty"] = 0.0.into();
    if let Some(seed) = seed {
        settings["seed"] = seed.into();
    }
}

fn add_log_probs(body: &mut Value, alternatives: usize) {
    body["logprobs"] = true.into();
    if alternatives > 0 {
        body["top_logprobs"] = alternatives.into();
    }
}

/// `spell` gives a call's arguments as the server takes them.
fn add_conversation(body: &mut Value, conversation: &Conversation, spell: fn(&Value) -> Value) {
    let messages = conversation.messages.iter();
    body["messages"] = messages.map(|message| spelled(message, spell)).collect();
    if let Some(tools) = &conversation.tools {
        body["tools"] = tools.clone().into();
    }
}

fn spelled(message: &Message, spell: fn(&Value) -> Value) -> Value {
    let mut spelled = Value::from(message.other.clone());
    spelled["role"] = message.role.as_str().into();
    spelled["content"] = message.content.as_str().into();
    if !message.reasoning.is_empty() {
        spelled["reasoning_content"] = message.reasoning.as_str().into();
    }
    let mut calls = Vec::new();
    for (number, call) in message.tool_calls.iter().enumerate() {
        calls.push(json!({
            "id": call.id.clone().unwrap_or(format!("call{number:05}")),
            "type": "function",
            "function": { "name": call.name, "arguments": spell(&call.arguments) },
        }));
    }
    if !calls.is_empty() {
        spelled["tool_calls"] = calls.into();
    }
    spelled
}
