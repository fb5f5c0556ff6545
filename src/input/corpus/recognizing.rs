//! What a file holds, where its name does not settle it.

use crate::input::data::{Item, json, layouts};
use serde_json::Value;

/// How deep inside an unknown wrapper rows are looked for.
const DEEPEST_ROWS: usize = 3;

pub enum Contents {
    /// Rows of a data set.
    Data(Vec<Item>),
    /// JSON that seems to be a data set, in no layout that is known.
    UnknownRows,
    /// A data set whose JSON is not valid.
    Broken(anyhow::Error),
    /// Such as a source tree's settings.
    OtherJson,
    Text,
}

pub fn contents_of(text: &str) -> Contents {
    let start = json::after_opening_comments(text);
    if !start.starts_with(['{', '[']) {
        return Contents::Text;
    }
    match json::items(text) {
        Ok(items) if are_data(&items) => Contents::Data(items),
        Ok(items) if items.len() > 1 && items[0].value.is_object() => Contents::UnknownRows,
        Ok(items)
            if items
                .iter()
                .any(|item| hides_rows(&item.value, DEEPEST_ROWS)) =>
        {
            Contents::UnknownRows
        }
        Ok(_) => Contents::OtherJson,
        Err(error) if opens_like_data(start) => Contents::Broken(error),
        Err(_) => Contents::Text,
    }
}

/// Whether these are rows of a data set. One object may be anything, unless it is surely a conversation.
pub fn are_data(items: &[Item]) -> bool {
    items.iter().any(|item| {
        let is_row = items.len() > 1 || !item.place.starts_with("line");
        match &item.value {
            Value::Object(_) => {
                is_surely_conversation(&item.value) || (is_row && has_layout(&item.value))
            }
            list => list[0].is_object() && has_layout(list),
        }
    })
}

fn has_layout(item: &Value) -> bool {
    let Ok(mut fields) = layouts::fields_of(item.clone()) else {
        return false;
    };
    fields.get("text").is_some() || matches!(layouts::take_conversation(&mut fields), Ok(Some(_)))
}

/// Settings too have keys such as `input` and `output`, but not these.
fn is_surely_conversation(item: &Value) -> bool {
    let mut fields = item.as_object().into_iter().flatten();
    fields.any(|(key, value)| match key.to_lowercase().as_str() {
        "messages" | "conversations" => value[0].is_object(),
        "instruction" => has_layout(item),
        _ => false,
    })
}

fn hides_rows(value: &Value, depth: usize) -> bool {
    let is_or_hides_row =
        |inner: &Value| is_surely_conversation(inner) || hides_rows(inner, depth - 1);
    match value {
        _ if depth == 0 => false,
        Value::Object(fields) => fields.values().any(is_or_hides_row),
        Value::Array(items) => items.iter().any(is_or_hides_row),
        _ => false,
    }
}

/// For JSON that is broken further on: its first line, or the first object of its list, decides.
fn opens_like_data(start: &str) -> bool {
    let first_line = start.lines().next().unwrap_or(start);
    let in_list = start.strip_prefix('[').unwrap_or(start);
    let first_value = serde_json::Deserializer::from_str(in_list)
        .into_iter::<Value>()
        .next();
    let is_row = |value: Value| {
        is_surely_conversation(&value)
            || (start.starts_with('[') && value.is_object() && has_layout(&value))
    };
    json::items(first_line).is_ok_and(|items| are_data(&items))
        || first_value.is_some_and(|value| value.is_ok_and(is_row))
        || crate::pattern!(r#"\A\[\s*\{\s*"(messages|conversations|instruction)"\s*:"#)
            .is_match(start)
}
