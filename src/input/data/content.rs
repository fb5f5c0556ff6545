//! The content of a message: one text, or a list of parts of several types.

use super::calls::read_call;
use super::fields::Fields;
use crate::input::conversation::Message;
use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Puts the content into `message`, and returns any replies of tools among its parts.
pub fn read_content(content: Value, message: &mut Message) -> Result<Vec<Message>> {
    // A tool may reply with any JSON, so its list is a list of parts only if all of them are text.
    let is_from_tool = message.role == "tool";
    let mut tool_replies = Vec::new();
    match content {
        Value::String(text) => message.content = text,
        Value::Number(number) => message.content = number.to_string(),
        Value::Array(parts) if !is_from_tool || parts.iter().all(is_text_part) => {
            for (number, part) in (1..).zip(parts) {
                read_part(part, message, &mut tool_replies)
                    .with_context(|| format!("part {number}"))?;
            }
        }
        data if is_from_tool => message.content = data.to_string(),
        _ => bail!("its content must be text, or a list of parts"),
    }
    Ok(tool_replies)
}

/// Adds a part to a text. Parts are joined by a newline, as llama.cpp joins them.
pub fn append(text: &mut String, part: &str) {
    if !text.is_empty() && !part.is_empty() {
        text.push('\n');
    }
    text.push_str(part);
}

fn is_text_part(part: &Value) -> bool {
    part["text"].is_string() || part["type"] == "text"
}

fn read_part(part: Value, message: &mut Message, tool_replies: &mut Vec<Message>) -> Result<()> {
    let mut fields = match part {
        Value::String(text) => {
            append(&mut message.content, &text);
            return Ok(());
        }
        Value::Object(fields) => Fields::of(fields),
        _ => bail!("it must be an object with `type` and `text`"),
    };
    let kind = fields.take_text(&["type"])?;
    match kind.as_deref().unwrap_or("text") {
        "text" | "input_text" | "output_text" => read_text_part(fields, message)?,
        "thinking" | "reasoning" => read_thinking_part(fields, message)?,
        "tool_use" => {
            let call = Value::Object(fields.rest());
            message.tool_calls.push(read_call(call)?);
        }
        "tool_result" => tool_replies.push(read_tool_reply(fields)?),
        other => bail!("it is of the type `{other}`, and only text content can be used"),
    }
    Ok(())
}

fn read_text_part(mut fields: Fields, message: &mut Message) -> Result<()> {
    let text = fields.take_text(&["text", "value", "content"])?;
    let text = text.context("it has no `text`")?;
    // Gemini writes reasoning as a text part with this flag.
    if fields.get("thought") == Some(&Value::Bool(true)) {
        append(&mut message.reasoning, &text);
    } else {
        append(&mut message.content, &text);
    }
    Ok(())
}

fn read_thinking_part(mut fields: Fields, message: &mut Message) -> Result<()> {
    let text = fields.take_text(&["thinking", "text", "value"])?;
    let text = text.context("it has no `thinking`")?;
    append(&mut message.reasoning, &text);
    Ok(())
}

/// Anthropic's `tool_result` part, as the message that OpenAI's layout has for it.
fn read_tool_reply(mut fields: Fields) -> Result<Message> {
    let mut reply = Message::new("tool", "");
    if let Some(content) = fields.take(&["content"]) {
        read_content(content, &mut reply)?;
    }
    if let Some(id) = fields.take(&["tool_use_id"]) {
        reply.other.insert("tool_call_id".into(), id);
    }
    Ok(reply)
}
