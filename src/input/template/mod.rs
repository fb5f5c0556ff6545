//! Chat templates, driven as transformers and llama.cpp drive them.

mod bounded;
mod dialect;
mod jinja;
mod python;
mod thinking;

pub use bounded::{Overrun, bound_all_rendering, serve_renderings};
pub use thinking::ThinkingMarkers;

use super::conversation::{Conversation, Message};
use crate::llama::Vocab;
use crate::model::ModelFile;
use anyhow::{Context, Result, ensure};
use bounded::Renderer;
use dialect::Dialect;
use serde_json::{Map, Value};
use std::collections::HashSet;

pub const MAX_BYTES: u64 = 1 << 20;

/// A private-use character that stands in for a text, to find where the template puts it.
pub const STAND_IN: &str = "\u{f8f0}";

pub struct Template {
    source: String,
    renderer: Renderer,
    variables: Map<String, Value>,
    /// The variables that the template reads.
    variables_read: HashSet<String>,
    dialect: Dialect,
}

impl Template {
    /// The model's own template, unless `replacement` is given. There is no fallback.
    pub fn of_model(
        model: &ModelFile,
        vocab: Vocab,
        replacement: Option<&str>,
        settings: &Map<String, Value>,
    ) -> Result<Self> {
        let source = replacement.or(model.metadata.text("tokenizer.chat_template")).with_context(|| {
            format!("{} has no chat template; give one with --chat-template FILE, or use prompts as they are with --raw", model.name())
        })?;
        let mut variables = settings.clone();
        for (name, token) in [("bos_token", vocab.bos()), ("eos_token", vocab.eos())] {
            variables
                .entry(name)
                .or_insert(vocab.text(token.as_slice()).into());
        }
        Self::new(source, variables)
    }

    pub fn new(source: &str, variables: Map<String, Value>) -> Result<Self> {
        ensure!(
            source.len() as u64 <= MAX_BYTES,
            "the chat template is larger than the limit of 1 MiB; give another with --chat-template FILE"
        );
        let (renderer, variables_read) = Renderer::start(source)?;
        let mut template = Self {
            source: source.into(),
            renderer,
            variables,
            variables_read,
            dialect: Dialect::default(),
        };
        template.dialect = Dialect::learn(&template)?;
        Ok(template)
    }

    /// A finished conversation.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        self.render_in(&self.dialect, conversation, false, &Map::new())
    }

    /// A conversation up to where the model starts to answer.
    pub fn prompt(&self, conversation: &Conversation) -> Result<String> {
        self.prompt_with(conversation, &Map::new())
    }

    /// As [`Self::prompt`], with variables that override the template's own.
    pub fn prompt_with(
        &self,
        conversation: &Conversation,
        overrides: &Map<String, Value>,
    ) -> Result<String> {
        self.render_in(&self.dialect, conversation, true, overrides)
    }

    /// One question, up to where the answer itself starts: past any reasoning, and in the answer's channel.
    pub fn up_to_answer(&self, question: &str) -> Result<String> {
        let asked = Conversation::of([Message::user(question)]);
        let prompt = self.prompt(&asked)?;
        let answered = Conversation::of([Message::user(question), Message::assistant(STAND_IN)]);
        let answered = unless_refused(self.render(&answered))?.unwrap_or_default();
        let Some((before_answer, _)) = answered.split_once(STAND_IN) else {
            return Ok(prompt);
        };
        let markers = self.thinking_markers()?;
        if let Some(open) = markers
            .iter()
            .find(|markers| markers.is_open_after(before_answer, ""))
        {
            return Ok(format!("{before_answer}{}\n", open.closing));
        }
        let is_thinking = markers
            .iter()
            .any(|markers| markers.is_open_after(&prompt, ""));
        let lacks_channel = before_answer
            .strip_prefix(&prompt)
            .is_some_and(|between| !between.trim().is_empty());
        Ok(if is_thinking || lacks_channel {
            before_answer.into()
        } else {
            prompt
        })
    }

    /// The ways in which reasoning may be marked off under this template.
    pub fn thinking_markers(&self) -> Result<Vec<ThinkingMarkers>> {
        ThinkingMarkers::learn(self)
    }

    /// Whether the template ever reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.variables_read.contains(variable)
    }

    /// Whether the template could know of a message's key.
    pub fn mentions(&self, key: &str) -> bool {
        self.source.contains(key)
    }

    fn render_in(
        &self,
        dialect: &Dialect,
        conversation: &Conversation,
        add_generation_prompt: bool,
        overrides: &Map<String, Value>,
    ) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.extend(overrides.clone());
        variables.insert(
            "messages".into(),
            dialect.spell(&conversation.messages).into(),
        );
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        if let Some(tools) = &conversation.tools {
            variables.insert("tools".into(), tools.clone().into());
        }
        // transformers always passes these two, as none when there are none.
        for name in ["tools", "documents"] {
            variables.entry(name).or_insert(Value::Null);
        }
        self.renderer.render(&variables)
    }
}

/// A template may refuse a conversation that was only made up to learn about it. It may never overrun.
pub fn unless_refused(rendering: Result<String>) -> Result<Option<String>> {
    match rendering {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.is::<jinja::Refusal>() => Ok(None),
        Err(error) => Err(error),
    }
}

/// A marker such as `<think>` or `[/THINK]`.
pub fn marker_pattern() -> &'static regex::Regex {
    crate::pattern!(r"<[^<>\s]{1,60}>|\[/?[A-Z_]{2,40}\]")
}
