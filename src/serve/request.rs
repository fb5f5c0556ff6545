//! The bodies of OpenAI's two completion requests.

use crate::generate::{Options, Sampling};
use crate::input::conversation::Conversation;
use crate::input::data::read_messages;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MOST_CHOICES: usize = 256;
const MOST_ALTERNATIVES: usize = 20;
const MOST_STOP_STRINGS: usize = 16;
const LONGEST_STOP_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Chat,
    Completion,
}

pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Messages(Conversation),
}

pub struct Request {
    pub prompts: Vec<Prompt>,
    /// For each prompt.
    pub choices: usize,
    pub options: Options,
    /// From `chat_template_kwargs`.
    pub template_variables: Map<String, Value>,
    pub stream: bool,
    pub stream_usage: bool,
}

struct Body(Map<String, Value>);

impl Body {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0
            .get(key)
            .filter(|value| !value.is_null())
            .map(|value| T::deserialize(value).with_context(|| format!("`{key}` is not valid")))
            .transpose()
    }

    fn asks_for(&self, key: &str) -> bool {
        let idle = ["null", "[]", "{}", "\"\"", r#"{"type":"text"}"#];
        self.0
            .get(key)
            .is_some_and(|value| !idle.contains(&value.to_string().as_str()))
    }

    /// Ignoring one of these would give an answer that only looks right.
    fn check_supported(&self) -> Result<()> {
        for (key, choice) in [("tools", "tool_choice"), ("functions", "function_call")] {
            ensure!(
                !self.asks_for(key) || self.0.get(choice).is_some_and(|choice| choice == "none"),
                "`{key}` is not supported; leave it out, or set `{choice}` to \"none\". In Open WebUI, turn off the model's Builtin Tools capability, or set Function Calling to Legacy"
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

    /// `None` goes on until the context is full, which llama-server's clients ask for with -1.
    fn max_tokens(&self, kind: Kind) -> Result<Option<usize>> {
        match self
            .get::<i64>("max_completion_tokens")?
            .or(self.get("max_tokens")?)
        {
            None => Ok((kind == Kind::Completion).then_some(16)),
            Some(-1) => Ok(None),
            Some(count) => usize::try_from(count)
                .map(Some)
                .context("`max_tokens` must be 0 or more, or -1 for no limit"),
        }
    }
}

impl Request {
    pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Self> {
        let body = Body(serde_json::from_slice(bytes).context("the body is not a JSON object")?);
        body.check_supported()?;
        let (prompts, log_probs) = match kind {
            Kind::Chat => {
                let messages: Vec<Value> = body
                    .get("messages")?
                    .filter(|messages: &Vec<_>| !messages.is_empty())
                    .context("`messages` must hold at least one message")?;
                let mut conversation = Conversation::default();
                for (index, turn) in messages.into_iter().enumerate() {
                    conversation
                        .messages
                        .extend(read_messages(turn).with_context(|| format!("messages[{index}]"))?);
                }
                (
                    vec![Prompt::Messages(conversation)],
                    body.get("logprobs")?
                        .unwrap_or(false)
                        .then_some(body.get("top_logprobs")?.unwrap_or(0)),
                )
            }
            Kind::Completion => (prompts(&body)?, body.get("logprobs")?),
        };
        let stop_strings: Vec<String> = body
            .get("stop")
            .or_else(|_| {
                body.get("stop")
                    .map(|one: Option<String>| one.map(|stop| vec![stop]))
            })?
            .unwrap_or_default();
        let choices = body.get("n")?.unwrap_or(1);
        ensure!(
            (1..=MOST_CHOICES).contains(&prompts.len().saturating_mul(choices)),
            "a request takes from 1 to {MOST_CHOICES} prompts times `n`"
        );
        ensure!(
            log_probs.is_none_or(|count| count <= MOST_ALTERNATIVES),
            "at most {MOST_ALTERNATIVES} log-probabilities can be given for a token"
        );
        ensure!(
            stop_strings.len() <= MOST_STOP_STRINGS
                && stop_strings
                    .iter()
                    .all(|stop| stop.len() <= LONGEST_STOP_BYTES),
            "`stop` takes at most {MOST_STOP_STRINGS} strings of {LONGEST_STOP_BYTES} bytes"
        );
        let now = || {
            std::time::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos() as i64
        };
        let sampling = Sampling {
            temperature: body.get("temperature")?.unwrap_or(1.0),
            top_k: body
                .get::<i64>("top_k")?
                .unwrap_or(0)
                .clamp(0, u16::MAX.into()) as u16,
            top_p: body.get("top_p")?.unwrap_or(1.0),
            repeat_penalty: body
                .get("repeat_penalty")?
                .or(body.get("repetition_penalty")?)
                .unwrap_or(1.0),
            frequency_penalty: body.get("frequency_penalty")?.unwrap_or(0.0),
            presence_penalty: body.get("presence_penalty")?.unwrap_or(0.0),
            penalty_window: body
                .get("repeat_last_n")?
                .unwrap_or(Sampling::default().penalty_window),
            seed: body.get("seed")?.unwrap_or_else(now) as u64,
        };
        sampling.check()?;
        let options = Options {
            max_tokens: body.max_tokens(kind)?,
            sampling,
            stop_strings,
            log_probs,
            stop_tokens: body.get("stop_token_ids")?.unwrap_or_default(),
            ignore_end: body.get("ignore_eos")?.unwrap_or(false),
            score_prompt: kind == Kind::Completion && body.get("echo")?.unwrap_or(false),
        };
        let stream_usage = body
            .get::<Value>("stream_options")?
            .is_some_and(|options| options["include_usage"] == true);
        let template_variables = body.get("chat_template_kwargs")?.unwrap_or_default();
        Ok(Self {
            prompts,
            choices,
            options,
            template_variables,
            stream: body.get("stream")?.unwrap_or(false),
            stream_usage,
        })
    }

    /// A chat's last message.
    pub fn query(&self) -> Option<&str> {
        if let Some(Prompt::Messages(conversation)) = self.prompts.first() {
            Some(&conversation.messages.last()?.content)
        } else {
            None
        }
    }
}

fn prompts(body: &Body) -> Result<Vec<Prompt>> {
    let one = |value: &Value| {
        value
            .as_str()
            .map(|text| Prompt::Text(text.into()))
            .or_else(|| {
                serde::Deserialize::deserialize(value)
                    .ok()
                    .map(Prompt::Tokens)
            })
    };
    let found = body.0.get("prompt").and_then(|value| {
        one(value)
            .map(|prompt| vec![prompt])
            .or_else(|| value.as_array()?.iter().map(one).collect())
    });
    found.context("`prompt` must be text, an array of token ids, or an array of either")
}
