//! A conversation as a question and its answer, each under a key of its own.

use super::turns::read_turns;
use crate::input::conversation::Message;
use crate::input::data::fields::Fields;
use crate::input::data::message::{is_message, read_messages};
use anyhow::{Context, Result};
use serde_json::{Value, json};

const QUESTION_KEYS: [&str; 7] = [
    "instruction",
    "prompt",
    "question",
    "query",
    "problem",
    "input",
    "inputs",
];
/// What an instruction is about, as Alpaca and Dolly have it.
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

/// A question and its answer, each a text or a list of messages. `None` if either is missing.
pub fn take_exchange(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(answer_key) = answer_key(fields) else {
        return Ok(None);
    };
    if let Some(answer) = fields.get(answer_key)
        && let Some(whole) = whole_conversation(answer)?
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

/// Adds the last answer, which preference data keeps beside the turns that lead up to it.
pub fn with_separate_answer(mut turns: Vec<Message>, fields: &mut Fields) -> Result<Vec<Message>> {
    let is_answered = turns.last().is_some_and(Message::is_from_assistant);
    if !is_answered && let Some(key) = answer_key(fields) {
        turns.extend(take_answer(fields, key)?);
    }
    Ok(turns)
}

/// The messages that lead up to an answer, or `None` if the item asks nothing.
pub fn take_question(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(key) = fields.first_of(&QUESTION_KEYS) else {
        return Ok(None);
    };
    if fields.get(key).is_some_and(Value::is_array) {
        let turns = fields.take(&[key]).unwrap_or_default();
        return read_turns(turns).map(Some);
    }
    let mut question = fields.take_text(&[key])?.unwrap_or_default();
    if key == "instruction" {
        question = with_its_context(question, fields)?;
    }
    let mut messages = take_history(fields)?;
    messages.push(Message::user(question));
    Ok(Some(messages))
}

/// An instruction, followed by the text that it is about if the item has one.
fn with_its_context(instruction: String, fields: &mut Fields) -> Result<String> {
    let context = fields.take_text(&CONTEXT_KEYS)?.unwrap_or_default();
    if context.trim().is_empty() {
        Ok(instruction)
    } else if instruction.is_empty() {
        Ok(context)
    } else {
        Ok(format!("{instruction}\n\n{context}"))
    }
}

/// The turns that came before the question.
fn take_history(fields: &mut Fields) -> Result<Vec<Message>> {
    match fields.take(&["history"]) {
        Some(history) if history != json!([]) => read_turns(history).context("`history`"),
        _ => Ok(Vec::new()),
    }
}

fn answer_key(fields: &Fields) -> Option<&'static str> {
    ANSWER_KEYS
        .into_iter()
        .find(|key| fields.get(key).is_some_and(is_answer))
}

/// A number under an answer's key is no answer, but a label or the index of a choice.
fn is_answer(value: &Value) -> bool {
    let is_list_of_turns = value[0].is_object();
    value.is_string() || is_list_of_turns || is_message(value)
}

fn take_answer(fields: &mut Fields, key: &str) -> Result<Vec<Message>> {
    match fields.take(&[key]).unwrap_or_default() {
        Value::String(text) => {
            let mut answer = Message::assistant(text);
            if let Some(reasoning) = fields.take_text(&Message::REASONING_KEYS)? {
                answer.reasoning = reasoning;
            }
            Ok(vec![answer])
        }
        turns @ Value::Array(_) => read_turns(turns),
        turn => read_messages(turn),
    }
}

/// Preference data may repeat the question inside the chosen answer: as messages, or as HH-RLHF's
/// transcript. `None` if the answer stands alone.
fn whole_conversation(answer: &Value) -> Result<Option<Vec<Message>>> {
    match answer {
        Value::Array(_) => {
            let messages = read_turns(answer.clone())?;
            let has_question = !messages[0].is_from_assistant();
            Ok(has_question.then_some(messages))
        }
        Value::String(text) if text.starts_with("\n\nHuman: ") => Ok(Some(read_transcript(text))),
        _ => Ok(None),
    }
}

/// Reads a text in which each turn opens with a blank line and the name of its speaker.
fn read_transcript(transcript: &str) -> Vec<Message> {
    let opening = crate::pattern!(r"\n\n(?:Human|Assistant): ");
    let speakers = opening.find_iter(transcript);
    // Nothing stands before the first speaker.
    let texts = opening.split(transcript).skip(1);
    let mut messages = Vec::new();
    for (speaker, text) in speakers.zip(texts) {
        if speaker.as_str().contains("Human") {
            messages.push(Message::user(text));
        } else {
            messages.push(Message::assistant(text));
        }
    }
    messages
}
