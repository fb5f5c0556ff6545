//! The layouts in which data sets hold a conversation.

use super::fields::Fields;
use super::message::{is_message, read_messages};
use crate::input::conversation::{Conversation, Message};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

/// Keys that hold nothing but a list of turns.
const TURNS_KEYS: [&str; 2] = ["messages", "conversations"];
/// Keys that hold a list of turns in some data sets, and other things in others.
const LIKELY_TURNS_KEYS: [&str; 8] = [
    "conversation",
    "dialog",
    "dialogue",
    "chat",
    "contents",
    "conversation_a",
    "turns",
    "data",
];
const SYSTEM_KEYS: [&str; 5] = [
    "system",
    "system_prompt",
    "system_message",
    "systeminstruction",
    "system_instruction",
];
const QUESTION_KEYS: [&str; 7] = [
    "instruction",
    "prompt",
    "question",
    "query",
    "problem",
    "input",
    "inputs",
];
/// What a question is about, as Alpaca and Dolly have it.
const CONTEXT_KEYS: [&str; 2] = ["input", "context"];
const ANSWER_KEYS: [&str; 7] = [
    "output",
    "response",
    "completion",
    "chosen",
    "solution",
    "answer",
    "targets",
];

/// For messages about an item that has none of these layouts.
pub const KNOWN_LAYOUTS: &str =
    "`text`, `messages`, `conversations`, or a pair such as `instruction` and `output`";

/// An item's fields. A bare text stands for `text`, and a bare list for `messages`.
pub fn fields_of(item: Value) -> Result<Fields> {
    let only = |key: &str, value| Fields::of(Map::from_iter([(key.into(), value)]));
    match item {
        Value::Object(fields) => Ok(Fields::of(fields)),
        Value::String(_) => Ok(only("text", item)),
        Value::Array(_) => Ok(only("messages", item)),
        _ => bail!("it must be an object with {KNOWN_LAYOUTS}"),
    }
}

/// The item's conversation, or `None` if it has none.
pub fn take_conversation(fields: &mut Fields) -> Result<Option<Conversation>> {
    let messages = match take_turns(fields)? {
        Some(turns) => Some(with_separate_answer(turns, fields)?),
        // A `text` beside a pair is the whole exchange, as its maker chose to spell it.
        None if fields.get("text").is_some() => None,
        None => take_exchange(fields)?,
    };
    messages
        .map(|messages| with_system_and_tools(messages, fields))
        .transpose()
}

/// Preference data keeps the last answer beside the turns that lead up to it.
fn with_separate_answer(mut turns: Vec<Message>, fields: &mut Fields) -> Result<Vec<Message>> {
    if let Some(key) = answer_key(fields)
        && !turns.last().is_some_and(Message::is_assistants)
    {
        turns.extend(take_answer(fields, key)?);
    }
    Ok(turns)
}

/// A number under such a key is a label, or the index of a choice.
fn answer_key(fields: &Fields) -> Option<&'static str> {
    let is_answer = |value: &Value| value.is_string() || value[0].is_object() || is_message(value);
    ANSWER_KEYS
        .into_iter()
        .find(|key| fields.get(key).is_some_and(is_answer))
}

fn take_answer(fields: &mut Fields, key: &str) -> Result<Vec<Message>> {
    match fields.take(&[key]).unwrap_or_default() {
        Value::String(text) => {
            let reasoning = fields
                .take_text(&Message::REASONING_KEYS)?
                .unwrap_or_default();
            Ok(vec![Message {
                reasoning,
                ..Message::assistant(text)
            }])
        }
        turns @ Value::Array(_) => read_turns(turns),
        turn => read_messages(turn),
    }
}

/// A text, or parts as Anthropic and Gemini write them.
fn read_system(mut system: Value) -> Result<String> {
    let content = system.get_mut("parts").map(Value::take).unwrap_or(system);
    let messages =
        read_messages(json!({ "role": "system", "content": content })).context("`system`")?;
    Ok(messages
        .into_iter()
        .map(|message| message.content)
        .collect())
}

/// Adds what an item holds beside its messages.
pub fn with_system_and_tools(
    mut messages: Vec<Message>,
    fields: &mut Fields,
) -> Result<Conversation> {
    let system = fields.take(&SYSTEM_KEYS).map(read_system).transpose()?;
    if let Some(system) = system.filter(|text| !text.trim().is_empty()) {
        match messages.first_mut().filter(|first| first.is_system()) {
            Some(first) if first.content == system => {}
            Some(first) => first.content = format!("{system}\n\n{}", first.content),
            None => messages.insert(0, Message::new("system", system)),
        }
    }
    let tools = fields
        .take(&["tools", "functions"])
        .map(read_tools)
        .transpose()?;
    Ok(Conversation {
        messages,
        tools: tools.filter(|tools| !tools.is_empty()),
    })
}

/// The item's list of turns, or `None` if it has none.
pub fn take_turns(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let holds_turns = |key: &&str| {
        let Some(first) = fields.get(key).map(|value| &value[0]) else {
            return false;
        };
        let is_whole_item = fields.first_of(&["text", "prompt"]).is_none();
        let alternates = first.is_string() && ["data", "dialog"].contains(key) && is_whole_item;
        is_message(first)
            || alternates
            || (first["input"].is_string() && first["output"].is_string())
    };
    let Some(key) = fields
        .first_of(&TURNS_KEYS)
        .or(LIKELY_TURNS_KEYS.into_iter().find(holds_turns))
    else {
        return Ok(None);
    };
    let turns = parsed_if_text(fields.take(&[key]).unwrap_or_default());
    read_turns(rows_if_columns(turns)).map(Some)
}

/// The `datasets` library turns a list of objects into an object of lists.
fn rows_if_columns(turns: Value) -> Value {
    let Some(columns) = turns.as_object() else {
        return turns;
    };
    let lengths: Vec<_> = columns
        .values()
        .map(|column| column.as_array().map(Vec::len))
        .collect();
    match lengths.first() {
        Some(&Some(length)) if lengths.iter().all(|other| *other == Some(length)) => {
            let row = |index: usize| {
                Value::from_iter(
                    columns
                        .iter()
                        .map(|(key, column)| (key, column[index].clone())),
                )
            };
            (0..length).map(row).collect()
        }
        _ => turns,
    }
}

pub fn read_turns(turns: Value) -> Result<Vec<Message>> {
    let Value::Array(turns) = turns else {
        bail!("the messages must be a list")
    };
    ensure!(
        !turns.is_empty(),
        "the messages must be a list that is not empty"
    );
    let mut messages = Vec::new();
    for (index, turn) in turns.into_iter().enumerate() {
        messages.extend(read_turn(index, turn).with_context(|| format!("message {}", index + 1))?);
    }
    Ok(messages)
}

fn read_turn(index: usize, turn: Value) -> Result<Vec<Message>> {
    match turn {
        // UltraChat's bare texts take turns, from the user on.
        Value::String(text) if index.is_multiple_of(2) => Ok(vec![Message::user(text)]),
        Value::String(text) => Ok(vec![Message::assistant(text)]),
        // Capybara's turns and Alpaca's `history` are whole exchanges.
        Value::Array(pair) => match &pair[..] {
            [Value::String(question), Value::String(answer)] => {
                Ok(vec![Message::user(question), Message::assistant(answer)])
            }
            _ => bail!("an exchange must be two texts"),
        },
        _ if turn["input"].is_string() && turn["output"].is_string() => {
            read_turn(index, json!([turn["input"], turn["output"]]))
        }
        _ => read_messages(turn),
    }
}

/// A question and its answer, each a text or a list of messages. `None` if either is missing.
fn take_exchange(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(answer_key) = answer_key(fields) else {
        return Ok(None);
    };
    if let Some(whole) = fields
        .get(answer_key)
        .map(whole_conversation)
        .transpose()?
        .flatten()
    {
        fields.take(&[answer_key]);
        return Ok(Some(whole));
    }
    let Some(mut messages) = take_question(fields)? else {
        return Ok(None);
    };
    messages.extend(take_answer(fields, answer_key)?);
    Ok(Some(messages))
}

/// The messages that lead up to an answer, or `None` if the item asks nothing.
pub fn take_question(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(key) = fields.first_of(&QUESTION_KEYS) else {
        return Ok(None);
    };
    if fields.get(key).is_some_and(Value::is_array) {
        return read_turns(fields.take(&[key]).unwrap_or_default()).map(Some);
    }
    let mut question = fields.take_text(&[key])?.unwrap_or_default();
    if key == "instruction"
        && let Some(context) = fields
            .take_text(&CONTEXT_KEYS)?
            .filter(|text| !text.trim().is_empty())
    {
        question = if question.is_empty() {
            context
        } else {
            format!("{question}\n\n{context}")
        };
    }
    let history = fields
        .take(&["history"])
        .filter(|history| *history != json!([]));
    let mut messages = history
        .map(read_turns)
        .transpose()
        .context("`history`")?
        .unwrap_or_default();
    messages.push(Message::user(question));
    Ok(Some(messages))
}

/// Preference data may repeat the question inside the chosen answer: as messages, or as HH-RLHF's transcript.
fn whole_conversation(answer: &Value) -> Result<Option<Vec<Message>>> {
    if answer.is_array() {
        let messages = read_turns(answer.clone())?;
        return Ok(Some(messages).filter(|messages| !messages[0].is_assistants()));
    }
    let Some(transcript) = answer
        .as_str()
        .filter(|text| text.starts_with("\n\nHuman: "))
    else {
        return Ok(None);
    };
    let speaker = crate::pattern!(r"\n\n(?:Human|Assistant): ");
    let turns = speaker
        .find_iter(transcript)
        .zip(speaker.split(transcript).skip(1));
    let message = |(speaker, text): (regex::Match, &str)| {
        if speaker.as_str().contains("Human") {
            Message::user(text)
        } else {
            Message::assistant(text)
        }
    };
    Ok(Some(turns.map(message).collect()))
}

/// Tools in OpenAI's form and key order, also where the data has bare schemas.
pub fn read_tools(tools: Value) -> Result<Vec<Value>> {
    match parsed_if_text(tools) {
        Value::Array(tools) => tools
            .into_iter()
            .map(|tool| read_tool(parsed_if_text(tool)))
            .collect(),
        Value::Null => Ok(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        tool @ Value::Object(_) => Ok(vec![read_tool(tool)?]),
        _ => bail!("`tools` must be a list of tools, or such a list as JSON text"),
    }
}

fn read_tool(mut tool: Value) -> Result<Value> {
    let is_built_in =
        tool["type"].as_str().is_some_and(|kind| kind != "function") && tool["name"].is_null();
    if is_built_in {
        return Ok(tool);
    }
    let function = if tool["function"].is_object() {
        tool["function"].take()
    } else {
        tool
    };
    let Value::Object(mut given) = function else {
        bail!("a tool must be an object with a `name`")
    };
    ensure!(given.contains_key("name"), "a tool has no `name`");
    given.shift_remove("type");
    let mut function = Map::new();
    for (key, given_as) in [
        ("name", "name"),
        ("description", "description"),
        ("parameters", "parameters"),
        ("parameters", "input_schema"),
    ] {
        function.extend(
            given
                .shift_remove(given_as)
                .map(|value| (key.into(), value)),
        );
    }
    if let Some(parameters) = function.get_mut("parameters") {
        *parameters = parsed_if_text(parameters.take());
    }
    given.sort_keys();
    function.extend(given);
    Ok(json!({ "type": "function", "function": function }))
}

/// Tables often hold nested values as JSON text.
fn parsed_if_text(value: Value) -> Value {
    value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or(value)
}
