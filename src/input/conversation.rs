//! A conversation, whatever layout it came in.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// In OpenAI's form, and never empty.
    pub tools: Option<Vec<Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Call>,
    /// Keys such as `name` and `tool_call_id`, in alphabetical order, which the template gets as they are.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One call of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Value,
    /// Where the arguments came as JSON text, which some templates print as it is.
    pub arguments_as_written: Option<String>,
}

impl Conversation {
    pub fn of(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            tools: None,
        }
    }

    /// Other messages, with the same tools.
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

    pub fn is_assistants(&self) -> bool {
        self.role == "assistant"
    }

    /// Whether it instructs the model, under either name for that.
    pub fn is_system(&self) -> bool {
        self.role == "system" || self.role == "developer"
    }
}

impl Call {
    pub fn new(name: &str, arguments: Value) -> Self {
        Self {
            id: None,
            name: name.into(),
            arguments,
            arguments_as_written: None,
        }
    }
}
