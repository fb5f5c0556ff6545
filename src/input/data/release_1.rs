//! A conversation as records of protocol 1 hashed it.
//!
//! Their baselines know a corpus only by that hash, so the result may never change. That is why
//! this file shares no code with the readers beside it.

use serde_json::{Map, Value, json};

/// The item's body as it was hashed. `None` if it was no conversation then, or was refused.
pub fn hashed_form(item: &Value) -> Option<Value> {
    let item = with_lower_case_keys(item)?;
    let turns = item.get("messages").or(item.get("conversations"))?;
    let mut messages = Vec::new();
    for turn in turns.as_array()? {
        messages.push(message_of(turn)?);
    }
    let tools = item.get("tools").and_then(list_of_tools);
    Some(json!({ "Conversation": { "messages": messages, "tools": tools } }))
}

/// `None` for anything but a list that is not empty.
fn list_of_tools(tools: &Value) -> Option<Vec<Value>> {
    match parsed_if_text(tools) {
        Value::Array(tools) if !tools.is_empty() => Some(tools),
        _ => None,
    }
}

fn message_of(turn: &Value) -> Option<Value> {
    let mut fields = with_lower_case_keys(turn)?;
    let speaker = remove_both(&mut fields, "role", "from")?;
    let speaker = speaker.as_str()?.to_lowercase();
    let content = remove_both(&mut fields, "content", "value");
    let mut content = text_of(content.unwrap_or_default())?;
    if speaker == "function_call" {
        let call: Value = serde_json::from_str(&content).ok()?;
        let calls = json!([{ "type": "function", "function": call }]);
        fields.insert("tool_calls".into(), calls);
        content.clear();
    }
    fields.retain(|_, value| !value.is_null());
    if let Some(Value::Array(calls)) = fields.get_mut("tool_calls") {
        parse_arguments(calls);
    }

    let mut message = Map::new();
    message.insert("role".into(), role_of(&speaker).into());
    message.insert("content".into(), content.into());
    message.extend(fields);
    Some(message.into())
}

/// Takes out both keys, and returns the value of the first that was there.
fn remove_both(fields: &mut Map<String, Value>, key: &str, other_key: &str) -> Option<Value> {
    let value = fields.shift_remove(key);
    let other_value = fields.shift_remove(other_key);
    value.or(other_value)
}

/// The content as one text. `None` if some of it is no text.
fn text_of(content: Value) -> Option<String> {
    match content {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text),
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => None,
    }
}

fn role_of(speaker: &str) -> &str {
    match speaker {
        "human" => "user",
        "gpt" | "bot" | "model" | "chatgpt" | "function_call" => "assistant",
        "observation" => "tool",
        other => other,
    }
}

fn parse_arguments(calls: &mut [Value]) {
    for call in calls {
        if let Some(arguments) = call.pointer_mut("/function/arguments") {
            *arguments = parsed_if_text(arguments);
        }
    }
}

fn with_lower_case_keys(value: &Value) -> Option<Map<String, Value>> {
    let fields = value
        .as_object()?
        .iter()
        .map(|(key, value)| (key.trim().to_lowercase(), value.clone()))
        .collect();
    Some(fields)
}

/// The value that a JSON text spells. Anything else stays as it is.
fn parsed_if_text(value: &Value) -> Value {
    match value.as_str().map(serde_json::from_str) {
        Some(Ok(parsed)) => parsed,
        _ => value.clone(),
    }
}
