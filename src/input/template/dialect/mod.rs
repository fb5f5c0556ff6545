//! Templates differ in how they want a message spelled. Each one's way is learned by trying.

mod ids;
mod learning;

use super::python::JsonStyle;
use crate::input::conversation::{Call, Message};
use ids::{IdBook, IdRule};
use serde_json::{Map, Value, json};

/// How one template wants its messages spelled.
#[derive(Clone, Debug)]
pub struct Dialect {
    /// Whether it knows the role `developer`. Otherwise that becomes `system`.
    knows_developer: bool,
    /// The key under which it looks for reasoning.
    reasoning_key: &'static str,
    /// Whether every answer must have that key, if only with an empty text.
    always_has_reasoning: bool,
    calls: CallForm,
    /// Whether a turn with calls may have reasoning or content, but not both.
    has_one_text_before_calls: bool,
}

/// How one template wants the calls of tools spelled.
#[derive(Clone, Copy, Debug, Default)]
struct CallForm {
    /// Whether the arguments are JSON text, and not an object.
    arguments_as_text: bool,
    /// Whether a turn with calls and no text has none for its content, and not an empty text.
    content_as_none: bool,
    /// Whether the name and arguments stand in the call itself, and not under `function`.
    is_flat: bool,
    ids: IdRule,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            knows_developer: false,
            reasoning_key: Message::REASONING_KEYS[0],
            always_has_reasoning: false,
            calls: CallForm::default(),
            has_one_text_before_calls: false,
        }
    }
}

impl Dialect {
    /// The messages as the template is given them.
    pub fn spell(&self, messages: &[Message]) -> Vec<Value> {
        let mut ids = IdBook::new(self.calls.ids);
        messages
            .iter()
            .map(|message| self.spell_message(message, &mut ids))
            .collect()
    }

    fn spell_message(&self, message: &Message, ids: &mut IdBook) -> Value {
        let mut spelled = Map::new();
        spelled.insert("role".into(), self.spell_role(message).into());
        spelled.insert("content".into(), self.spell_content(message));
        let needs_reasoning = self.always_has_reasoning && message.is_from_assistant();
        if needs_reasoning || !message.reasoning.is_empty() {
            spelled.insert(self.reasoning_key.into(), message.reasoning.as_str().into());
        }
        if !message.tool_calls.is_empty() {
            let calls = message
                .tool_calls
                .iter()
                .map(|call| self.spell_call(call, ids))
                .collect();
            spelled.insert("tool_calls".into(), calls);
        }
        spelled.extend(message.other.clone());
        if message.role == "tool" {
            let given_id = message.other.get("tool_call_id").and_then(Value::as_str);
            if let Some(id) = ids.for_reply(given_id) {
                spelled.insert("tool_call_id".into(), id.into());
            }
        }
        spelled.into()
    }

    fn spell_role<'a>(&self, message: &'a Message) -> &'a str {
        match message.role.as_str() {
            "developer" if !self.knows_developer => "system",
            role => role,
        }
    }

    fn spell_content(&self, message: &Message) -> Value {
        // Where only one text fits before calls, llama.cpp too keeps the reasoning.
        let is_displaced = self.has_one_text_before_calls && !message.reasoning.is_empty();
        let has_text = !message.content.is_empty() && !is_displaced;
        if has_text || message.tool_calls.is_empty() {
            message.content.as_str().into()
        } else if self.calls.content_as_none {
            Value::Null
        } else {
            "".into()
        }
    }

    fn spell_call(&self, call: &Call, ids: &mut IdBook) -> Value {
        let mut spelled = Map::new();
        if let Some(id) = ids.for_call(call.id.as_deref()) {
            spelled.insert("id".into(), id.into());
        }
        let arguments = self.spell_arguments(call);
        if self.calls.is_flat {
            spelled.insert("name".into(), call.name.as_str().into());
            spelled.insert("arguments".into(), arguments);
        } else {
            let function = json!({ "name": call.name, "arguments": arguments });
            spelled.insert("type".into(), "function".into());
            spelled.insert("function".into(), function);
        }
        spelled.into()
    }

    fn spell_arguments(&self, call: &Call) -> Value {
        if !self.calls.arguments_as_text {
            return call.arguments.clone();
        }
        if let Some(text) = &call.arguments_as_written {
            return text.as_str().into();
        }
        let arguments = minijinja::Value::from_serialize(&call.arguments);
        JsonStyle::default().dump(&arguments).into()
    }
}
