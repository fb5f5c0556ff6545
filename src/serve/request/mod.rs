//! OpenAI's two completion requests, read and checked.

mod body;

use crate::generate::Options;
use crate::input::conversation::Conversation;
use anyhow::{Result, ensure};
use body::Body;
use serde_json::{Map, Value};

// These bound the work and the memory that one request can ask for.
const MOST_CHOICES: usize = 256;
const MOST_ALTERNATIVES: usize = 20;
const MOST_STOP_STRINGS: usize = 16;
const LONGEST_STOP_BYTES: usize = 1024;

/// Which of the two requests it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    Completion,
}

/// A prompt as the client sent it.
pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Messages(Conversation),
}

/// How the reply reaches the client.
#[derive(Clone, Copy)]
pub enum Delivery {
    /// In one body, once every choice is complete.
    Whole,
    /// In chunks as it grows. `with_usage` adds a last chunk with the counts of tokens.
    Streamed { with_usage: bool },
}

/// A completion request whose fields are all valid. Its prompts are yet to be tokenized.
pub struct Request {
    /// A chat has exactly one.
    pub prompts: Vec<Prompt>,
    /// The request's `n`.
    pub choices_per_prompt: usize,
    pub options: Options,
    /// The request's `chat_template_kwargs`.
    pub template_variables: Map<String, Value>,
    pub delivery: Delivery,
}

impl Request {
    /// Reads a request's body. The error is fit to show to the client.
    pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Self> {
        let body = Body::parse(kind, bytes)?;
        body.check_supported()?;
        let prompts = body.prompts()?;
        let log_probs = body.log_probs()?;
        let stop_strings = body.stop_strings()?;
        let choices_per_prompt = body.get("n")?.unwrap_or(1);
        let total_choices = prompts.len().saturating_mul(choices_per_prompt);
        check_bounds(total_choices, log_probs, &stop_strings)?;

        let options = Options {
            sampling: body.sampling()?,
            max_tokens: body.max_tokens()?,
            stop_strings,
            log_probs,
            stop_tokens: body.get("stop_token_ids")?.unwrap_or_default(),
            ignore_end: body.flag("ignore_eos")?,
            score_prompt: kind == Kind::Completion && body.flag("echo")?,
        };
        Ok(Self {
            prompts,
            choices_per_prompt,
            options,
            template_variables: body.get("chat_template_kwargs")?.unwrap_or_default(),
            delivery: body.delivery()?,
        })
    }

    /// The number of choices over all prompts.
    pub fn total_choices(&self) -> usize {
        self.prompts.len() * self.choices_per_prompt
    }

    /// The text of a chat's last message. `None` for a text completion.
    pub fn last_message(&self) -> Option<&str> {
        let Some(Prompt::Messages(conversation)) = self.prompts.first() else {
            return None;
        };
        let message = conversation.messages.last()?;
        Some(&message.content)
    }
}

fn check_bounds(
    total_choices: usize,
    log_probs: Option<usize>,
    stop_strings: &[String],
) -> Result<()> {
    ensure!(
        (1..=MOST_CHOICES).contains(&total_choices),
        "a request takes from 1 to {MOST_CHOICES} prompts times `n`"
    );
    ensure!(
        log_probs.is_none_or(|alternatives| alternatives <= MOST_ALTERNATIVES),
        "at most {MOST_ALTERNATIVES} log-probabilities can be given for a token"
    );
    let stops_are_short = stop_strings
        .iter()
        .all(|stop| stop.len() <= LONGEST_STOP_BYTES);
    ensure!(
        stop_strings.len() <= MOST_STOP_STRINGS && stops_are_short,
        "`stop` takes at most {MOST_STOP_STRINGS} strings of {LONGEST_STOP_BYTES} bytes"
    );
    Ok(())
}
