//! A conversation as a list of turns.

use super::parsed_if_text;
use crate::input::conversation::Message;
use crate::input::data::fields::Fields;
use crate::input::data::message::{is_message, read_messages};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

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
/// Those of the likely keys under which the turns may be bare texts.
const BARE_TURNS_KEYS: [&str; 2] = ["data", "dialog"];

/// The item's list of turns, or `None` if it has none.
pub fn take_turns(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(turns) = turns_key(fields).and_then(|key| fields.take(&[key])) else {
        return Ok(None);
    };
    let turns = rows_if_columns(parsed_if_text(turns));
    read_turns(turns).map(Some)
}

fn turns_key(fields: &Fields) -> Option<&'static str> {
    if let Some(key) = fields.first_of(&TURNS_KEYS) {
        return Some(key);
    }
    LIKELY_TURNS_KEYS
        .into_iter()
        .find(|key| holds_turns(fields, key))
}

/// Whether the value under this key is a list of turns, to judge by its first member.
fn holds_turns(fields: &Fields, key: &str) -> bool {
    let Some(list) = fields.get(key) else {
        return false;
    };
    let first = &list[0];
    if first.is_string() {
        let has_other_text = fields.has("text") || fields.has("prompt");
        return BARE_TURNS_KEYS.contains(&key) && !has_other_text;
    }
    is_message(first) || input_and_output(first).is_some()
}

/// Undoes what the `datasets` library does, which turns a list of objects into an object of lists.
fn rows_if_columns(turns: Value) -> Value {
    if let Value::Object(columns) = &turns
        && let Some(length) = common_length(columns)
    {
        return (0..length).map(|index| row_of(columns, index)).collect();
    }
    turns
}

/// The length of the columns, if all of them are lists of one length.
fn common_length(columns: &Map<String, Value>) -> Option<usize> {
    let mut lengths = columns
        .values()
        .map(|column| column.as_array().map(Vec::len));
    let length = lengths.next()??;
    lengths.all(|other| other == Some(length)).then_some(length)
}

fn row_of(columns: &Map<String, Value>, index: usize) -> Value {
    columns
        .iter()
        .map(|(key, column)| (key, column[index].clone()))
        .collect()
}

/// The messages of a list of turns. There is at least one.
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
        let of_turn = read_turn(index, turn).with_context(|| format!("message {}", index + 1))?;
        messages.extend(of_turn);
    }
    Ok(messages)
}

fn read_turn(index: usize, turn: Value) -> Result<Vec<Message>> {
    match turn {
        // UltraChat's bare texts take turns, from the user on.
        Value::String(text) if index.is_multiple_of(2) => Ok(vec![Message::user(text)]),
        Value::String(text) => Ok(vec![Message::assistant(text)]),
        // Each turn of Alpaca's `history` is a whole exchange.
        Value::Array(pair) => match &pair[..] {
            [Value::String(question), Value::String(answer)] => Ok(exchange(question, answer)),
            _ => bail!("an exchange must be two texts"),
        },
        // So is each of Capybara's.
        _ => match input_and_output(&turn) {
            Some((question, answer)) => Ok(exchange(question, answer)),
            None => read_messages(turn),
        },
    }
}

fn input_and_output(turn: &Value) -> Option<(&str, &str)> {
    Some((turn["input"].as_str()?, turn["output"].as_str()?))
}

fn exchange(question: &str, answer: &str) -> Vec<Message> {
    vec![Message::user(question), Message::assistant(answer)]
}
