//! One message, as OpenAI's, ShareGPT's, Anthropic's and Gemini's layouts write it.

use super::calls::read_calls;
use super::content::{append, read_content};
use super::fields::{Fields, holds_text};
use crate::input::conversation::Message;
use anyhow::{Context, Result, bail};
use serde_json::Value;

const SPEAKER_KEYS: [&str; 3] = ["role", "from", "speaker"];
const CONTENT_KEYS: [&str; 3] = ["content", "value", "parts"];
const CALL_KEYS: [&str; 2] = ["tool_calls", "function_call"];

/// Whether this is a message, and not a document that has a `role` or an email's `from`.
pub fn is_message(value: &Value) -> bool {
    has_any_key(value, &SPEAKER_KEYS) && has_any_key(value, &CONTENT_KEYS)
}

fn has_any_key(value: &Value, keys: &[&str]) -> bool {
    let Some(fields) = value.as_object() else {
        return false;
    };
    fields
        .iter()
        .any(|(key, field)| !field.is_null() && keys.contains(&key.to_lowercase().as_str()))
}

/// The messages of one turn: as a rule one, but tools' replies may stand inside a user's turn.
pub fn read_messages(turn: Value) -> Result<Vec<Message>> {
    let Value::Object(turn) = turn else {
        bail!("it must be an object with `role` and `content`")
    };
    let mut fields = Fields::of(turn);
    let speaker = take_speaker(&mut fields)?;
    let content = take_content(&mut fields);
    let has_content = content.is_some();

    let mut message = Message::new(role_of(&speaker), "");
    let mut tool_replies = Vec::new();
    match content {
        Some(calls) if speaker == "function_call" => message.tool_calls = read_calls(calls)?,
        Some(content) => tool_replies = read_content(content, &mut message)?,
        None => {}
    }
    take_reasoning(&mut fields, &mut message)?;
    take_calls(&mut fields, &mut message)?;
    message.other = fields.rest();

    if says_nothing(&message) {
        if !has_content {
            refuse_misplaced_text(&message)?;
        }
        // The turn was only there to hold the replies.
        if !tool_replies.is_empty() {
            return Ok(tool_replies);
        }
    }
    let mut messages = tool_replies;
    messages.push(message);
    Ok(messages)
}

fn take_speaker(fields: &mut Fields) -> Result<String> {
    let speaker = fields.take_text(&SPEAKER_KEYS)?;
    let speaker = speaker.context("it has no `role`")?;
    Ok(speaker.trim().to_lowercase())
}

/// The role that templates know, for a speaker as a data set names it.
fn role_of(speaker: &str) -> &str {
    match speaker {
        "human" | "prompter" => "user",
        "gpt" | "bot" | "model" | "chatgpt" | "chatbot" | "ai" | "bing" | "bard"
        | "function_call" => "assistant",
        "observation" | "function" | "function_response" | "tool_response" => "tool",
        other => other,
    }
}

/// OpenAI writes a refusal under a key of its own, in place of the content.
fn take_content(fields: &mut Fields) -> Option<Value> {
    fields
        .take(&CONTENT_KEYS)
        .or_else(|| fields.take(&["refusal"]))
}

fn take_reasoning(fields: &mut Fields, message: &mut Message) -> Result<()> {
    for key in Message::REASONING_KEYS {
        // vLLM logs the same reasoning under two keys.
        if let Some(reasoning) = fields.take_text(&[key])?
            && reasoning != message.reasoning
        {
            append(&mut message.reasoning, &reasoning);
        }
    }
    Ok(())
}

fn take_calls(fields: &mut Fields, message: &mut Message) -> Result<()> {
    for key in CALL_KEYS {
        if let Some(calls) = fields.take(&[key]) {
            message.tool_calls.extend(read_calls(calls)?);
        }
    }
    Ok(())
}

fn says_nothing(message: &Message) -> bool {
    message.content.is_empty() && message.reasoning.is_empty() && message.tool_calls.is_empty()
}

/// In a message without content, text under an unknown key was surely meant as the content.
fn refuse_misplaced_text(message: &Message) -> Result<()> {
    for (key, value) in &message.other {
        if holds_text(key, value) {
            bail!("it has no `content`, but text under `{key}`; rename that key to `content`");
        }
    }
    Ok(())
}
