//! One message, as OpenAI's, ShareGPT's, Anthropic's and Gemini's layouts write it.

use super::fields::{Fields, holds_text};
use crate::input::conversation::{Call, Message};
use anyhow::{Context, Result, bail};
use serde_json::Value;

const SPEAKER_KEYS: [&str; 3] = ["role", "from", "speaker"];
const CONTENT_KEYS: [&str; 3] = ["content", "value", "parts"];

/// Whether this is a message, and not a document that has a `role` or an email's `from`.
pub fn is_message(value: &Value) -> bool {
    let has = |keys: &[&str]| {
        let fields = value.as_object().into_iter().flatten();
        fields
            .filter(|(_, field)| !field.is_null())
            .any(|(key, _)| keys.contains(&key.to_lowercase().as_str()))
    };
    has(&SPEAKER_KEYS) && has(&CONTENT_KEYS)
}

/// The messages of one turn: as a rule one, but tools' replies may stand inside a user's turn.
pub fn read_messages(turn: Value) -> Result<Vec<Message>> {
    let Value::Object(turn) = turn else {
        bail!("it must be an object with `role` and `content`")
    };
    let mut fields = Fields::of(turn);
    let speaker = fields
        .take_text(&SPEAKER_KEYS)?
        .context("it has no `role`")?
        .trim()
        .to_lowercase();
    let mut message = Message::new(role_of(&speaker), "");
    let content = fields
        .take(&CONTENT_KEYS)
        .or_else(|| fields.take(&["refusal"]));
    let has_content = content.is_some();
    let mut messages = match content {
        Some(calls) if speaker == "function_call" => {
            message.tool_calls = read_calls(calls)?;
            Vec::new()
        }
        Some(content) => read_content(content, &mut message)?,
        None => Vec::new(),
    };
    for key in Message::REASONING_KEYS {
        // vLLM logs the same reasoning under two keys.
        if let Some(reasoning) = fields
            .take_text(&[key])?
            .filter(|text| *text != message.reasoning)
        {
            append(&mut message.reasoning, &reasoning);
        }
    }
    for key in ["tool_calls", "function_call"] {
        message.tool_calls.extend(
            fields
                .take(&[key])
                .map(read_calls)
                .transpose()?
                .unwrap_or_default(),
        );
    }
    message.other = fields.rest();
    let says_nothing =
        message.content.is_empty() && message.reasoning.is_empty() && message.tool_calls.is_empty();
    if says_nothing
        && !has_content
        && let Some((key, _)) = message
            .other
            .iter()
            .find(|(key, value)| holds_text(key, value))
    {
        bail!("it has no `content`, but text under `{key}`; rename that key to `content`");
    }
    if messages.is_empty() || !says_nothing {
        messages.push(message);
    }
    Ok(messages)
}

fn role_of(speaker: &str) -> &str {
    match speaker {
        "human" | "prompter" => "user",
        "gpt" | "bot" | "model" | "chatgpt" | "chatbot" | "ai" | "bing" | "bard"
        | "function_call" => "assistant",
        "observation" | "function" | "function_response" | "tool_response" => "tool",
        other => other,
    }
}

/// Parts are joined by a newline, as llama.cpp joins them.
fn append(text: &mut String, part: &str) {
    if !text.is_empty() && !part.is_empty() {
        text.push('\n');
    }
    text.push_str(part);
}

/// Fills `message` in, and returns any replies of tools among the parts.
fn read_content(content: Value, message: &mut Message) -> Result<Vec<Message>> {
    let mut replies = Vec::new();
    match content {
        Value::String(text) => message.content = text,
        Value::Number(number) => message.content = number.to_string(),
        Value::Array(parts) if message.role != "tool" || parts.iter().all(is_text_part) => {
            for (number, part) in (1..).zip(parts) {
                replies.extend(read_part(part, message).with_context(|| format!("part {number}"))?);
            }
        }
        data if message.role == "tool" => message.content = data.to_string(),
        _ => bail!("its content must be text, or a list of parts"),
    }
    Ok(replies)
}

fn is_text_part(part: &Value) -> bool {
    part["text"].is_string() || part["type"] == "text"
}

fn read_part(part: Value, message: &mut Message) -> Result<Option<Message>> {
    let mut fields = match part {
        Value::String(text) => {
            append(&mut message.content, &text);
            return Ok(None);
        }
        Value::Object(fields) => Fields::of(fields),
        _ => bail!("it must be an object with `type` and `text`"),
    };
    match fields.take_text(&["type"])?.as_deref().unwrap_or("text") {
        "text" | "input_text" | "output_text" => {
            let text = fields
                .take_text(&["text", "value", "content"])?
                .context("it has no `text`")?;
            let is_thought = fields.get("thought") == Some(&Value::Bool(true));
            append(
                if is_thought {
                    &mut message.reasoning
                } else {
                    &mut message.content
                },
                &text,
            );
        }
        "thinking" | "reasoning" => {
            let text = fields
                .take_text(&["thinking", "text", "value"])?
                .context("it has no `thinking`")?;
            append(&mut message.reasoning, &text);
        }
        "tool_use" => message.tool_calls.push(read_call(fields.rest().into())?),
        "tool_result" => {
            let mut reply = Message::new("tool", "");
            read_content(fields.take(&["content"]).unwrap_or("".into()), &mut reply)?;
            reply.other.extend(
                fields
                    .take(&["tool_use_id"])
                    .map(|id| ("tool_call_id".into(), id)),
            );
            return Ok(Some(reply));
        }
        other => bail!("it is of the type `{other}`, and only text content can be used"),
    }
    Ok(None)
}

/// One call or a list of them, which data sets also hold as JSON text.
fn read_calls(calls: Value) -> Result<Vec<Call>> {
    match calls {
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        Value::String(text) => {
            read_calls(serde_json::from_str(&text).context("its function call is not JSON")?)
        }
        Value::Array(calls) => calls.into_iter().map(read_call).collect(),
        Value::Null => Ok(Vec::new()),
        call => Ok(vec![read_call(call)?]),
    }
}

fn read_call(call: Value) -> Result<Call> {
    let Value::Object(call) = call else {
        bail!("a tool call must be an object with `name` and `arguments`")
    };
    let mut fields = Fields::of(call);
    let id = fields.take_label("id");
    if let Some(Value::Object(function)) = fields.take(&["function"]) {
        fields = Fields::of(function);
    }
    let name = fields
        .take_text(&["name"])?
        .context("a tool call has no `name`")?;
    let given = fields.take(&["arguments", "parameters", "input", "args"]);
    let arguments_as_written = given.as_ref().and_then(Value::as_str).map(String::from);
    let arguments = match given {
        Some(Value::String(text)) if !text.trim().is_empty() => {
            serde_json::from_str(&text).unwrap_or(text.into())
        }
        Some(Value::String(_)) | None => serde_json::json!({}),
        Some(arguments) => arguments,
    };
    Ok(Call {
        id,
        name,
        arguments,
        arguments_as_written,
    })
}
