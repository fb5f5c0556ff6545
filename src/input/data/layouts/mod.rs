//! The layouts in which data sets hold a conversation.
//!
//! An item has either a list of turns, or an exchange: a question and its answer under keys of
//! their own. A system message and tools may stand beside either.

mod exchange;
mod tools;
mod turns;

pub use exchange::take_question;
pub use turns::take_turns;

use super::fields::Fields;
use super::message::read_messages;
use crate::input::conversation::{Conversation, Message};
use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

const SYSTEM_KEYS: [&str; 5] = [
    "system",
    "system_prompt",
    "system_message",
    "systeminstruction",
    "system_instruction",
];

/// How a message lists the layouts, for an item that has none of them.
pub const KNOWN_LAYOUTS: &str =
    "`text`, `messages`, `conversations`, or a pair such as `instruction` and `output`";

/// An item's fields. A bare text stands for `text`, and a bare list for `messages`.
pub fn fields_of(item: Value) -> Result<Fields> {
    let object = match item {
        Value::Object(object) => object,
        Value::String(_) => Map::from_iter([("text".into(), item)]),
        Value::Array(_) => Map::from_iter([("messages".into(), item)]),
        _ => bail!("it must be an object with {KNOWN_LAYOUTS}"),
    };
    Ok(Fields::of(object))
}

/// The item's conversation, or `None` if it has none.
pub fn take_conversation(fields: &mut Fields) -> Result<Option<Conversation>> {
    let Some(messages) = take_messages(fields)? else {
        return Ok(None);
    };
    with_system_and_tools(messages, fields).map(Some)
}

fn take_messages(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    if let Some(turns) = take_turns(fields)? {
        return exchange::with_separate_answer(turns, fields).map(Some);
    }
    // A `text` beside a pair is the whole exchange, as its maker chose to spell it.
    if fields.has("text") {
        return Ok(None);
    }
    exchange::take_exchange(fields)
}

/// Makes a conversation of the messages, with the system message and tools that stand beside them.
pub fn with_system_and_tools(
    mut messages: Vec<Message>,
    fields: &mut Fields,
) -> Result<Conversation> {
    if let Some(system) = fields.take(&SYSTEM_KEYS) {
        put_system_first(read_system(system)?, &mut messages);
    }
    let tools = tools::take_tools(fields)?;
    Ok(Conversation { messages, tools })
}

/// Reads a text, or parts as Anthropic and Gemini write them.
fn read_system(mut system: Value) -> Result<String> {
    let content = match system.get_mut("parts") {
        Some(parts) => parts.take(),
        None => system,
    };
    let turn = json!({ "role": "system", "content": content });
    let messages = read_messages(turn).context("`system`")?;
    let texts = messages.into_iter().map(|message| message.content);
    Ok(texts.collect())
}

/// Opens the messages with this text. A system message that is there already is joined to it.
fn put_system_first(system: String, messages: &mut Vec<Message>) {
    if system.trim().is_empty() {
        return;
    }
    match messages.first_mut() {
        Some(first) if first.is_system() => {
            if first.content != system {
                first.content = format!("{system}\n\n{}", first.content);
            }
        }
        _ => messages.insert(0, Message::new("system", system)),
    }
}

/// The value that a JSON text spells, since tables often hold nested values as text. Anything else
/// stays as it is.
fn parsed_if_text(value: Value) -> Value {
    match value.as_str().map(serde_json::from_str) {
        Some(Ok(parsed)) => parsed,
        _ => value,
    }
}
