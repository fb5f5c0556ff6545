//! Chat templates, driven as transformers and llama.cpp drive them.

mod answer_form;
mod bounded;
mod calls;
mod concatenation;
mod dialect;
mod jinja;
mod probes;
mod python;
mod renderer;
mod thinking;

pub use answer_form::AnswerForm;
pub use bounded::{Overrun, serve_renderings};
pub use calls::{CallShape, Called};
pub use renderer::bound_all_rendering;
pub use thinking::{Parted, ThinkingMarkers};

use super::conversation::{Conversation, Message};
use crate::llama::Vocab;
use crate::model::ModelFile;
use anyhow::{Result, bail, ensure};
use dialect::Dialect;
use renderer::Renderer;
use serde_json::{Map, Value};

/// The limit on the size of a template's source.
pub const MAX_BYTES: u64 = 1 << 20;

/// A private-use character that stands in for a text, to find where the template puts it.
pub const STAND_IN: &str = "\u{f8f0}";

/// A chat template: the Jinja program that turns a conversation into the text that a model reads.
pub struct Template {
    source: String,
    renderer: Renderer,
    /// What every rendering is given besides its conversation, such as `bos_token`.
    variables: Map<String, Value>,
    dialect: Dialect,
}

/// Where a rendering stops.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    AfterLastMessage,
    /// After the opening of the assistant's next turn.
    GenerationPrompt,
}

impl Template {
    /// The model's own template, unless `replacement` is given. There is no fallback.
    ///
    /// `settings` are variables for the template, which override the model's special tokens.
    pub fn of_model(
        model: &ModelFile,
        vocab: Vocab,
        replacement: Option<&str>,
        settings: &Map<String, Value>,
    ) -> Result<Self> {
        let own = model.metadata.text("tokenizer.chat_template");
        let Some(source) = replacement.or(own) else {
            bail!(
                "{} has no chat template; give one with --chat-template FILE, or use prompts as \
                 they are with --raw",
                model.name()
            );
        };
        let mut variables = settings.clone();
        for (name, token) in [("bos_token", vocab.bos()), ("eos_token", vocab.eos())] {
            let text = vocab.text(token.as_slice());
            variables.entry(name).or_insert(text.into());
        }
        Self::new(source, variables)
    }

    /// Compiles a template, and learns how it wants its messages spelled.
    pub fn new(source: &str, variables: Map<String, Value>) -> Result<Self> {
        ensure!(
            source.len() as u64 <= MAX_BYTES,
            "the chat template is larger than the limit of 1 MiB; give another with \
             --chat-template FILE"
        );
        let mut template = Self {
            source: source.into(),
            renderer: Renderer::start(source)?,
            variables,
            dialect: Dialect::default(),
        };
        template.dialect = Dialect::learn(&template)?;
        Ok(template)
    }

    /// Renders a finished conversation.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        self.render_in(&self.dialect, conversation)
    }

    /// Renders a conversation up to where the model starts to answer.
    pub fn prompt(&self, conversation: &Conversation) -> Result<String> {
        self.prompt_with(conversation, &Map::new())
    }

    /// As [`Self::prompt`], with variables that override the template's own.
    pub fn prompt_with(
        &self,
        conversation: &Conversation,
        overrides: &Map<String, Value>,
    ) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.extend(overrides.clone());
        self.run(
            variables,
            &self.dialect,
            conversation,
            Ending::GenerationPrompt,
        )
    }

    /// Renders one question up to where the answer itself starts: past any reasoning, and in the
    /// answer's channel.
    pub fn up_to_answer(&self, question: &str) -> Result<String> {
        let mut conversation = Conversation::of([Message::user(question)]);
        let prompt = self.prompt(&conversation)?;
        conversation.messages.push(Message::assistant(STAND_IN));
        let answered = empty_if_refused(self.render(&conversation))?;
        let Some((before_answer, _)) = answered.split_once(STAND_IN) else {
            return Ok(prompt);
        };

        let known_markers = self.thinking_markers()?;
        let left_open_by = |text: &str| {
            known_markers
                .iter()
                .find(|markers| markers.is_open_after(text, ""))
        };
        if let Some(open) = left_open_by(before_answer) {
            return Ok(format!("{before_answer}{}\n", open.closing));
        }
        let prompt_opens_thought = left_open_by(&prompt).is_some();
        let prompt_lacks_channel = before_answer
            .strip_prefix(&prompt)
            .is_some_and(|between| !between.trim().is_empty());
        if prompt_opens_thought || prompt_lacks_channel {
            return Ok(before_answer.into());
        }
        Ok(prompt)
    }

    /// The ways in which reasoning may be marked off under this template.
    pub fn thinking_markers(&self) -> Result<Vec<ThinkingMarkers>> {
        ThinkingMarkers::learn(self)
    }

    /// Whether the template ever reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.renderer.reads(variable)
    }

    /// Whether the source holds this word. If not, the template cannot know of such a key or role.
    pub fn mentions(&self, word: &str) -> bool {
        self.source.contains(word)
    }

    /// Renders a finished conversation in a dialect that need not be the template's own.
    fn render_in(&self, dialect: &Dialect, conversation: &Conversation) -> Result<String> {
        let variables = self.variables.clone();
        self.run(variables, dialect, conversation, Ending::AfterLastMessage)
    }

    /// Adds the conversation to the variables, and runs the template on them.
    fn run(
        &self,
        mut variables: Map<String, Value>,
        dialect: &Dialect,
        conversation: &Conversation,
        ending: Ending,
    ) -> Result<String> {
        let messages = dialect.spell(&conversation.messages);
        variables.insert("messages".into(), messages.into());
        let is_prompt = ending == Ending::GenerationPrompt;
        variables.insert("add_generation_prompt".into(), is_prompt.into());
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

/// The text of a rendering, or `None` if the template refused it.
///
/// A template may refuse a conversation that was only made up to learn about it. It may never
/// overrun, so any other error is passed on.
pub fn unless_refused(rendering: Result<String>) -> Result<Option<String>> {
    match rendering {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.is::<jinja::Refusal>() => Ok(None),
        Err(error) => Err(error),
    }
}

/// As [`unless_refused`], with an empty text for a refusal.
pub fn empty_if_refused(rendering: Result<String>) -> Result<String> {
    Ok(unless_refused(rendering)?.unwrap_or_default())
}

/// The regular expression of a marker such as `<think>` or `[/THINK]`.
pub const MARKER: &str = r"<[^<>\s]{1,60}>|\[/?[A-Z_]{2,40}\]";

/// Matches a [`MARKER`].
pub fn marker_pattern() -> &'static regex::Regex {
    crate::pattern!(MARKER)
}
