//! A conversation as records of protocol 1 hashed it. Their baselines know a corpus only by that hash, so
//! nothing here may ever change.

use serde_json::{Map, Value, json};

/// `None` for an item that was no conversation then, or that was refused.
pub fn hashed_form(item: &Value) -> Option<Value> {
    let item = with_lower_case_keys(item)?;
    let turns = item
        .get("messages")
        .or(item.get("conversations"))?
        .as_array()?;
    let messages: Vec<Value> = turns.iter().map(message).collect::<Option<_>>()?;
    let tools = item.get("tools").map(parsed_if_text);
    let tools = tools.filter(|tools| tools.as_array().is_some_and(|tools| !tools.is_empty()));
    Some(json!({ "Conversation": { "messages": messages, "tools": tools } }))
}

fn message(turn: &Value) -> Option<Value> {
    let mut turn = with_lower_case_keys(turn)?;
    let speaker = turn
        .shift_remove("role")
        .or(turn.shift_remove("from"))?
        .as_str()?
        .to_lowercase();
    let mut content = match turn
        .shift_remove("content")
        .or(turn.shift_remove("value"))
        .unwrap_or_default()
    {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(parts) => parts
            .iter()
            .map(|part| part["text"].as_str())
            .collect::<Option<_>>()?,
        _ => return None,
    };
    let role = match speaker.as_str() {
        "human" => "user",
        "gpt" | "bot" | "model" | "chatgpt" => "assistant",
        "observation" => "tool",
        "function_call" => {
            let call: Value = serde_json::from_str(&std::mem::take(&mut content)).ok()?;
            turn.insert(
                "tool_calls".into(),
                json!([{ "type": "function", "function": call }]),
            );
            "assistant"
        }
        other => other,
    };
    turn.retain(|_, value| !value.is_null());
    for call in turn
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if let Some(arguments) = call.pointer_mut("/function/arguments") {
            *arguments = parsed_if_text(arguments);
        }
    }
    let mut message = Map::from_iter([
        ("role".into(), role.into()),
        ("content".into(), content.into()),
    ]);
    message.extend(turn);
    Some(message.into())
}

fn with_lower_case_keys(value: &Value) -> Option<Map<String, Value>> {
    let fields = value.as_object()?.iter();
    Some(
        fields
            .map(|(key, value)| (key.trim().to_lowercase(), value.clone()))
            .collect(),
    )
}

fn parsed_if_text(value: &Value) -> Value {
    value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or(value.clone())
}
