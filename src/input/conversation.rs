//! A conversation, whatever layout it came in.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Messages in the order in which they were written, and the tools that the model may call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// In OpenAI's form. Without any tools this is `None`, never an empty list.
    pub tools: Option<Vec<Value>>,
}

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// As a rule `system`, `user`, `assistant` or `tool`, but data may hold any other.
    pub role: String,
    pub content: String,
    /// What the assistant thought before it answered.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Call>,
    /// Any further keys, such as `name` and `tool_call_id`, in alphabetical order. The template
    /// gets them as they are.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One call of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Value,
    /// The arguments' JSON text, if they came as text. Some templates print it as it is.
    pub arguments_as_written: Option<String>,
}

impl Conversation {
    /// A conversation without tools.
    pub fn of(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            tools: None,
        }
    }

    /// A conversation of other messages, with the same tools.
    pub fn with_messages(&self, messages: &[Message]) -> Self {
        Self {
            messages: messages.to_vec(),
            tools: self.tools.clone(),
        }
    }

    /// The index of the user's last message.
    pub fn last_question(&self) -> Option<usize> {
        self.messages
            .iter()
            .rposition(|message| message.role == "user")
    }
}

impl Message {
    /// The keys under which data sets and templates hold reasoning, from the most usual on.
    pub const REASONING_KEYS: [&str; 4] = ["reasoning_content", "thinking", "reasoning", "thought"];

    /// A message that holds nothing but text.
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Whether the assistant wrote it.
    pub fn is_from_assistant(&self) -> bool {
        self.role == "assistant"
    }

    /// Whether it instructs the model, under either name for that.
    pub fn is_system(&self) -> bool {
        self.role == "system" || self.role == "developer"
    }
}

impl Call {
    /// A call without an id.
    pub fn new(name: &str, arguments: Value) -> Self {
        Self {
            id: None,
            name: name.into(),
            arguments,
            arguments_as_written: None,
        }
    }
}
