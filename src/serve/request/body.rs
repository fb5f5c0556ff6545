//! The fields of a request's JSON, with their defaults and their other spellings.

use super::{Delivery, Kind, Prompt};
use crate::generate::Sampling;
use crate::input::conversation::Conversation;
use crate::input::data::read_messages;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// OpenAI's default `max_tokens` for a text completion. A chat has no limit by default.
const DEFAULT_COMPLETION_TOKENS: usize = 16;
/// The `max_tokens` with which llama-server's clients ask for no limit.
const NO_LIMIT: i64 = -1;
/// The JSON that clients send for a feature which they do not use.
const IDLE_VALUES: [&str; 5] = ["null", "[]", "{}", "\"\"", r#"{"type":"text"}"#];

/// The JSON object that a client posted.
pub struct Body {
    kind: Kind,
    fields: Map<String, Value>,
}

impl Body {
    pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Self> {
        let fields = serde_json::from_slice(bytes).context("the body is not a JSON object")?;
        Ok(Self { kind, fields })
    }

    /// A field's value. `None` if it is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.fields.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(value) => T::deserialize(value)
                .map(Some)
                .with_context(|| format!("`{key}` is not valid")),
        }
    }

    /// A boolean field that is false by default.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// A field with two names. Both must be valid, and `key` wins.
    fn get_either<T: DeserializeOwned>(&self, key: &str, alias: &str) -> Result<Option<T>> {
        let under_key = self.get(key)?;
        let under_alias = self.get(alias)?;
        Ok(under_key.or(under_alias))
    }

    /// Refuses the features that the server lacks. Ignoring one of them would give an answer that
    /// only looks right.
    pub fn check_supported(&self) -> Result<()> {
        for (key, switch) in [("tools", "tool_choice"), ("functions", "function_call")] {
            let is_switched_off = self.fields.get(switch).is_some_and(|value| value == "none");
            ensure!(
                !self.asks_for(key) || is_switched_off,
                "`{key}` is not supported; leave it out, or set `{switch}` to \"none\". \
                 In Open WebUI, turn off the model's Builtin Tools capability, \
                 or set Function Calling to Legacy"
            );
        }
        for key in ["logit_bias", "suffix", "response_format"] {
            ensure!(
                !self.asks_for(key),
                "`{key}` is not supported; leave it out"
            );
        }
        Ok(())
    }

    fn asks_for(&self, key: &str) -> bool {
        let Some(value) = self.fields.get(key) else {
            return false;
        };
        !IDLE_VALUES.contains(&value.to_string().as_str())
    }

    /// A chat's one conversation, or a text completion's prompts.
    pub fn prompts(&self) -> Result<Vec<Prompt>> {
        match self.kind {
            Kind::Chat => Ok(vec![Prompt::Messages(self.conversation()?)]),
            Kind::Completion => self
                .fields
                .get("prompt")
                .and_then(one_or_many_prompts)
                .context("`prompt` must be text, an array of token ids, or an array of either"),
        }
    }

    fn conversation(&self) -> Result<Conversation> {
        let turns: Vec<Value> = self.get("messages")?.unwrap_or_default();
        ensure!(
            !turns.is_empty(),
            "`messages` must hold at least one message"
        );
        let mut conversation = Conversation::default();
        for (index, turn) in turns.into_iter().enumerate() {
            let messages = read_messages(turn).with_context(|| format!("messages[{index}]"))?;
            conversation.messages.extend(messages);
        }
        Ok(conversation)
    }

    /// How many alternatives to give with each token. `None` asks for no log-probabilities.
    pub fn log_probs(&self) -> Result<Option<usize>> {
        match self.kind {
            Kind::Completion => self.get("logprobs"),
            Kind::Chat => {
                let is_wanted = self.flag("logprobs")?;
                let alternatives = self.get("top_logprobs")?.unwrap_or(0);
                Ok(is_wanted.then_some(alternatives))
            }
        }
    }

    /// `stop` is an array of strings, or one string.
    pub fn stop_strings(&self) -> Result<Vec<String>> {
        if let Ok(Some(several)) = self.get("stop") {
            return Ok(several);
        }
        let one: Option<String> = self.get("stop")?;
        Ok(one.into_iter().collect())
    }

    /// The sampling settings, checked. Without a seed, each request draws differently.
    pub fn sampling(&self) -> Result<Sampling> {
        let sampling = Sampling {
            temperature: self.get("temperature")?.unwrap_or(1.0),
            top_k: self.top_k()?,
            top_p: self.get("top_p")?.unwrap_or(1.0),
            repeat_penalty: self
                .get_either("repeat_penalty", "repetition_penalty")?
                .unwrap_or(1.0),
            frequency_penalty: self.get("frequency_penalty")?.unwrap_or(0.0),
            presence_penalty: self.get("presence_penalty")?.unwrap_or(0.0),
            penalty_window: self
                .get("repeat_last_n")?
                .unwrap_or(Sampling::default().penalty_window),
            seed: self.get("seed")?.unwrap_or_else(seed_from_clock) as u64,
        };
        sampling.check()?;
        Ok(sampling)
    }

    /// A negative `top_k` keeps every token, as 0 does.
    fn top_k(&self) -> Result<u16> {
        let top_k: i64 = self.get("top_k")?.unwrap_or(0);
        Ok(top_k.clamp(0, u16::MAX.into()) as u16)
    }

    /// The most tokens in an answer. `None` goes on until the context is full.
    pub fn max_tokens(&self) -> Result<Option<usize>> {
        match self.get_either("max_completion_tokens", "max_tokens")? {
            None if self.kind == Kind::Completion => Ok(Some(DEFAULT_COMPLETION_TOKENS)),
            None | Some(NO_LIMIT) => Ok(None),
            Some(count) => usize::try_from(count)
                .map(Some)
                .context("`max_tokens` must be 0 or more, or -1 for no limit"),
        }
    }

    pub fn delivery(&self) -> Result<Delivery> {
        if !self.flag("stream")? {
            return Ok(Delivery::Whole);
        }
        let options = self.fields.get("stream_options");
        let with_usage = options.is_some_and(|options| options["include_usage"] == true);
        Ok(Delivery::Streamed { with_usage })
    }
}

fn one_or_many_prompts(value: &Value) -> Option<Vec<Prompt>> {
    if let Some(prompt) = one_prompt(value) {
        return Some(vec![prompt]);
    }
    value.as_array()?.iter().map(one_prompt).collect()
}

/// Text, or an array of token ids.
fn one_prompt(value: &Value) -> Option<Prompt> {
    if let Some(text) = value.as_str() {
        return Some(Prompt::Text(text.into()));
    }
    Vec::deserialize(value).ok().map(Prompt::Tokens)
}

fn seed_from_clock() -> i64 {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.as_nanos() as i64
}
