//! Made-up conversations that are rendered to learn about a template.
//!
//! Their texts occur in no template, so each shows where the template put it, if anywhere.

use crate::input::conversation::{Call, Conversation, Message};
use serde_json::{Value, json};

pub const THOUGHT: &str = "ProbeThought";
pub const ANSWER: &str = "ProbeAnswer";
pub const CALL_NAME: &str = "probe_call";
pub const ARGUMENT_KEY: &str = "probe_key";
pub const ARGUMENT_VALUE: &str = "probe_value";

/// The user's message in every probe.
pub fn question() -> Message {
    Message::user("Hello")
}

/// A question, and an answer with reasoning.
pub fn thinking() -> Conversation {
    let turn = Message {
        reasoning: THOUGHT.into(),
        ..Message::assistant(ANSWER)
    };
    Conversation::of([question(), turn])
}

/// A question, and an answer that calls a tool after this reasoning, which may be empty.
pub fn calling(reasoning: &str) -> Conversation {
    let call = Call::new(CALL_NAME, json!({ ARGUMENT_KEY: ARGUMENT_VALUE }));
    let turn = Message {
        reasoning: reasoning.into(),
        tool_calls: vec![call],
        ..Message::assistant("")
    };
    Conversation {
        messages: vec![question(), turn],
        tools: Some(vec![tool()]),
    }
}

fn tool() -> Value {
    json!({
        "type": "function",
        "function": {
            "name": "probe_tool",
            "description": "A tool.",
            "parameters": {
                "type": "object",
                "properties": { "key": { "type": "string", "description": "A key." } },
                "required": ["key"]
            }
        }
    })
}
