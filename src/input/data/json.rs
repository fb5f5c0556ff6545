//! JSON items: one after another, or all in one list.

use super::Item;
use super::message::is_message;
use anyhow::{Result, anyhow};
use serde_json::Value;
use std::borrow::Cow;

/// The keys under which one object may hold all of a file's items.
const WRAPPER_KEYS: [&str; 13] = [
    "data",
    "rows",
    "train",
    "test",
    "validation",
    "dev",
    "eval",
    "dataset",
    "examples",
    "items",
    "records",
    "conversations",
    "prompts",
];

pub fn items(text: &str) -> Result<Vec<Item>> {
    let mut values = top_level_values(&without_comments(text))?;
    let [only] = &mut values[..] else {
        return Ok(values);
    };
    let Some(list) = list_of_items(&mut only.value) else {
        return Ok(values);
    };
    let numbered = (1..).zip(list);
    Ok(numbered
        .map(|(number, value)| Item {
            place: format!("item {number}"),
            value,
        })
        .collect())
}

/// The text from the first line on that is neither blank nor a comment.
pub fn after_opening_comments(text: &str) -> &str {
    let comments = crate::pattern!(r"\A(?:\s+|(?:#|//)[^\n]*|(?s:/\*.*?\*/))*");
    &text[comments.find(text).map_or(0, |found| found.end())..]
}

/// Comments are blanked, not removed, so that line numbers hold. No line starts inside a JSON string.
fn without_comments(text: &str) -> Cow<'_, str> {
    let comment = crate::pattern!(r"(?m)^[ \t]*(?:(?:#|//).*|(?s:/\*.*?\*/))");
    comment.replace_all(text, |found: &regex::Captures| {
        "\n".repeat(found[0].matches('\n').count())
    })
}

fn top_level_values(text: &str) -> Result<Vec<Item>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut values = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            None => return Ok(values),
            Some(Ok(value)) => values.push(Item {
                place: format!("line {line}"),
                value,
            }),
            Some(Err(error)) => {
                // A line that breaks off is only found out on the next one.
                let spans_lines = values.is_empty() && opens_long_value(&text[start..]);
                return Err(invalid(
                    if spans_lines { error.line() } else { line },
                    &error,
                ));
            }
        }
    }
}

fn opens_long_value(text: &str) -> bool {
    text.starts_with('[')
        || text
            .lines()
            .next()
            .is_some_and(|line| line.trim_end().ends_with(['{', '[']))
}

fn invalid(line: usize, error: &serde_json::Error) -> anyhow::Error {
    let cause = error.to_string();
    anyhow!(
        "line {line}: not valid JSON ({})",
        cause.split(" at line").next().unwrap_or(&cause)
    )
}

/// A file's only value as its list of items, those of all its splits together. A list of messages is one item.
fn list_of_items(value: &mut Value) -> Option<Vec<Value>> {
    let lists: Vec<&mut Value> = match value {
        Value::Array(_) => vec![value],
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(key, value)| {
                WRAPPER_KEYS.contains(&key.to_lowercase().as_str()) && value[0].is_object()
            })
            .map(|(_, list)| list)
            .collect(),
        _ => return None,
    };
    if lists.is_empty() || lists.iter().any(|list| is_message(&list[0])) {
        return None;
    }
    Some(
        lists
            .into_iter()
            .filter_map(Value::as_array_mut)
            .flat_map(std::mem::take)
            .collect(),
    )
}
