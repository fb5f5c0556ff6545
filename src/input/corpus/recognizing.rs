//! What a file holds, where its name does not settle it.

use crate::input::data::{Item, Place, json, layouts};
use serde_json::Value;

/// How deep inside an unknown wrapper rows are looked for.
const DEEPEST_ROWS: usize = 3;

/// What a text turns out to be.
pub enum Contents {
    /// Rows of a data set.
    Data(Vec<Item>),
    /// JSON that seems to be a data set, in no layout that is known.
    UnknownRows,
    /// A data set whose JSON is not valid.
    Broken(anyhow::Error),
    /// Plain text, or JSON that is no data set, such as a source tree's settings.
    Text,
}

/// Tells a data set from other text.
pub fn contents_of(text: &str) -> Contents {
    let start = json::after_opening_comments(text);
    if !start.starts_with(['{', '[']) {
        return Contents::Text;
    }
    match json::items(text) {
        Ok(items) if are_data(&items) => Contents::Data(items),
        Ok(items) if seem_to_be_rows(&items) => Contents::UnknownRows,
        Err(error) if opens_like_data(start) => Contents::Broken(error),
        _ => Contents::Text,
    }
}

/// Whether these are rows of a data set, in a layout that is known.
pub fn are_data(items: &[Item]) -> bool {
    // A file that is one object may be anything, unless that is surely a conversation.
    if let [only] = items
        && only.value.is_object()
        && matches!(only.place, Place::Line(_))
    {
        return is_surely_conversation(&only.value);
    }
    items.iter().any(|item| is_known_row(&item.value))
}

/// Whether this is an object in a known layout, or a list of messages.
fn is_known_row(value: &Value) -> bool {
    if value.is_object() {
        is_surely_conversation(value) || has_layout(value)
    } else {
        value[0].is_object() && has_layout(value)
    }
}

/// Whether a text or a conversation can be read from this item.
fn has_layout(item: &Value) -> bool {
    let Ok(mut fields) = layouts::fields_of(item.clone()) else {
        return false;
    };
    fields.has("text") || matches!(layouts::take_conversation(&mut fields), Ok(Some(_)))
}

/// Settings too have keys such as `input` and `output`, but not the ones that this looks for.
fn is_surely_conversation(item: &Value) -> bool {
    let Some(fields) = item.as_object() else {
        return false;
    };
    fields
        .iter()
        .any(|(key, value)| match key.to_lowercase().as_str() {
            "messages" | "conversations" => value[0].is_object(),
            "instruction" => has_layout(item),
            _ => false,
        })
}

/// Whether items in no known layout were still meant as a data set.
fn seem_to_be_rows(items: &[Item]) -> bool {
    let are_several_objects = items.len() > 1 && items[0].value.is_object();
    let wraps_rows = |item: &Item| hides_rows(&item.value, DEEPEST_ROWS);
    are_several_objects || items.iter().any(wraps_rows)
}

/// Whether a conversation stands inside this value, at most `depth` levels down.
fn hides_rows(value: &Value, depth: usize) -> bool {
    if depth == 0 {
        return false;
    }
    let is_or_hides_row =
        |inner: &Value| is_surely_conversation(inner) || hides_rows(inner, depth - 1);
    match value {
        Value::Object(fields) => fields.values().any(is_or_hides_row),
        Value::Array(items) => items.iter().any(is_or_hides_row),
        _ => false,
    }
}

/// Whether JSON that is broken further on starts as a data set does.
fn opens_like_data(text: &str) -> bool {
    let list_of_conversations =
        crate::pattern!(r#"\A\[\s*\{\s*"(messages|conversations|instruction)"\s*:"#);
    first_line_is_data(text) || first_value_is_row(text) || list_of_conversations.is_match(text)
}

fn first_line_is_data(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or(text);
    json::items(first_line).is_ok_and(|items| are_data(&items))
}

/// Looks at the text's first value, or at the first one inside the list that the text opens.
fn first_value_is_row(text: &str) -> bool {
    match text.strip_prefix('[') {
        Some(inside_list) => {
            first_value(inside_list).is_some_and(|value| value.is_object() && is_known_row(&value))
        }
        None => first_value(text).is_some_and(|value| is_surely_conversation(&value)),
    }
}

fn first_value(text: &str) -> Option<Value> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    values.next()?.ok()
}
