//! JSON items: one after another, or all in one list.

use super::message::is_message;
use super::{Item, Place};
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

/// The items of a JSON or JSONL text, which may have comments on lines of their own.
pub fn items(text: &str) -> Result<Vec<Item>> {
    let mut values = top_level_values(&without_comments(text))?;
    if let [only] = &mut values[..]
        && let Some(list) = take_list_of_items(&mut only.value)
    {
        return Ok(numbered_items(list));
    }
    Ok(values)
}

/// The text from the first line on that is neither blank nor a comment.
pub fn after_opening_comments(text: &str) -> &str {
    let comments = crate::pattern!(r"\A(?:\s+|(?:#|//)[^\n]*|(?s:/\*.*?\*/))*");
    match comments.find(text) {
        Some(found) => &text[found.end()..],
        None => text,
    }
}

/// Blanks the comments but keeps their line breaks, so that line numbers hold.
///
/// A comment must open its line. That is safe, since no line starts inside a JSON string.
fn without_comments(text: &str) -> Cow<'_, str> {
    let comment = crate::pattern!(r"(?m)^[ \t]*(?:(?:#|//).*|(?s:/\*.*?\*/))");
    comment.replace_all(text, |found: &regex::Captures| {
        "\n".repeat(line_breaks_in(&found[0]))
    })
}

fn line_breaks_in(text: &str) -> usize {
    text.matches('\n').count()
}

/// The values that follow one another in the text, each placed by the line on which it starts.
fn top_level_values(text: &str) -> Result<Vec<Item>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut values = Vec::new();
    let mut line = 1;
    let mut previous_start = 0;
    loop {
        let rest = text[stream.byte_offset()..].trim_start();
        let start = text.len() - rest.len();
        line += line_breaks_in(&text[previous_start..start]);
        previous_start = start;
        match stream.next() {
            None => return Ok(values),
            Some(Ok(value)) => values.push(Item {
                place: Place::Line(line),
                value,
            }),
            // In a file that is one long value, only the parser knows the line at fault.
            Some(Err(error)) if values.is_empty() && opens_long_value(rest) => {
                return Err(invalid(error.line(), &error));
            }
            // The parser finds out only on the next line that one broke off.
            Some(Err(error)) => return Err(invalid(line, &error)),
        }
    }
}

/// Whether the text opens a value that is likely to run over many lines.
fn opens_long_value(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    text.starts_with('[') || first_line.trim_end().ends_with(['{', '['])
}

/// The parser's error, with `line` in place of the position that the parser gave.
fn invalid(line: usize, error: &serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.split(" at line").next().unwrap_or(&message);
    anyhow!("line {line}: not valid JSON ({cause})")
}

/// Takes the items out of a file's only value, those of all its splits together.
///
/// `None` if the value is one item itself, as a list of messages is.
fn take_list_of_items(value: &mut Value) -> Option<Vec<Value>> {
    let lists = lists_in(value);
    let holds_messages = lists
        .iter()
        .any(|list| list.first().is_some_and(is_message));
    if lists.is_empty() || holds_messages {
        return None;
    }
    Some(lists.into_iter().flat_map(std::mem::take).collect())
}

/// The value itself if it is a list, or else the lists of objects under its [`WRAPPER_KEYS`].
fn lists_in(value: &mut Value) -> Vec<&mut Vec<Value>> {
    match value {
        Value::Array(list) => vec![list],
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(key, _)| WRAPPER_KEYS.contains(&key.to_lowercase().as_str()))
            .filter_map(|(_, value)| value.as_array_mut())
            .filter(|list| list.first().is_some_and(Value::is_object))
            .collect(),
        _ => Vec::new(),
    }
}

fn numbered_items(list: Vec<Value>) -> Vec<Item> {
    (1..)
        .zip(list)
        .map(|(number, value)| Item {
            place: Place::InList(number),
            value,
        })
        .collect()
}
