//! Reads the calls of tools out of an answer, in the form that the template writes them.
//!
//! Reference files store these types, so they may only gain fields with a default, and variants.

mod learning;
mod pairs;

use super::marker_pattern;
use crate::input::conversation::Call;
use crate::input::data::read_calls;
use pairs::Pairs;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How a model writes a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallShape {
    /// The template shows no calls, so JSON with a name counts, after any marker.
    #[default]
    AnyJson,
    /// JSON that holds both the name and the arguments. `opening` may be empty.
    Json {
        opening: String,
        name_key: String,
        arguments_key: String,
    },
    /// The name, and further on the arguments as JSON.
    NameThenJson { opening: String },
    /// The name, and then each argument between marks.
    NameThenPairs { opening: String, pairs: Pairs },
}

/// What an answer holds in the way of calls.
#[derive(Debug, PartialEq)]
pub enum Called {
    Calls(Vec<Call>),
    /// It starts a call that cannot be read.
    Unreadable,
    Nothing,
}

impl CallShape {
    pub fn read(&self, answer: &str) -> Called {
        let calls = match self {
            Self::AnyJson => any_json_calls(answer),
            Self::Json { opening, .. } if opening.is_empty() => self.json_calls(answer),
            Self::Json { opening, .. } => each_after(opening, answer, |text| self.json_calls(text)),
            Self::NameThenJson { opening } => each_after(opening, answer, name_then_json),
            Self::NameThenPairs { opening, pairs } => {
                each_after(opening, answer, |text| pairs.read_calls(text))
            }
        };
        match calls {
            Some(calls) if !calls.is_empty() => Called::Calls(calls),
            // JSON without the template's opening is a call that no server would see.
            Some(_) if json_start(answer).is_none() => Called::Nothing,
            _ => Called::Unreadable,
        }
    }

    /// Whether all arguments come as bare text, whatever their types.
    pub fn has_untyped_arguments(&self) -> bool {
        matches!(self, Self::NameThenPairs { pairs, .. } if pairs.are_untyped())
    }

    /// The calls in the first JSON of `text`, and in any JSON that follows it directly.
    fn json_calls(&self, text: &str) -> Option<Vec<Call>> {
        let mut calls = Vec::new();
        let Some(start) = json_start(text) else {
            return Some(calls);
        };
        let mut rest = &text[start..];
        while json_start(rest) == Some(0) {
            let (value, after) = take_balanced_json(rest)?;
            calls.extend(read_calls(self.with_usual_keys(value)?).ok()?);
            rest = after.trim_start_matches([' ', '\n', ',', ';']);
        }
        Some(calls)
    }

    /// `None` if a call has its arguments under another key than the template's.
    fn with_usual_keys(&self, mut value: Value) -> Option<Value> {
        if let Some(calls) = value.get_mut("tool_calls") {
            value = calls.take();
        }
        match (self, value) {
            (_, Value::Array(calls)) => {
                let usual = calls.into_iter().map(|call| self.with_usual_keys(call));
                usual.collect()
            }
            (
                Self::Json {
                    name_key,
                    arguments_key,
                    ..
                },
                Value::Object(mut call),
            ) => {
                let is_nested = call.contains_key("function");
                if !is_nested
                    && !call.contains_key(arguments_key)
                    && call.values().any(Value::is_object)
                {
                    return None;
                }
                for (own, usual) in [(name_key, "name"), (arguments_key, "arguments")] {
                    if let Some(field) = call.shift_remove(own) {
                        call.insert(usual.into(), field);
                    }
                }
                Some(call.into())
            }
            (_, other) => Some(other),
        }
    }
}

/// After each marker that JSON follows, or else anywhere.
fn any_json_calls(answer: &str) -> Option<Vec<Call>> {
    let is_before_json =
        |marker: &regex::Match| json_start(answer[marker.end()..].trim_start()) == Some(0);
    let read = |text: &str| CallShape::AnyJson.json_calls(text);
    match marker_pattern().find_iter(answer).find(is_before_json) {
        Some(marker) => each_after(marker.as_str(), answer, read),
        None => read(answer),
    }
}

/// The calls that `read` finds after each `opening`. `None` if one has no call that can be read.
fn each_after(
    opening: &str,
    answer: &str,
    read: impl Fn(&str) -> Option<Vec<Call>>,
) -> Option<Vec<Call>> {
    let mut calls = Vec::new();
    let mut rest = answer;
    while let Some(after) = after_first(opening, rest) {
        calls.extend(read(after).filter(|found| !found.is_empty())?);
        rest = after;
    }
    Some(calls)
}

fn name_then_json(text: &str) -> Option<Vec<Call>> {
    let (name, rest) = take_name(text)?;
    let (arguments, _) = take_balanced_json(&rest[rest.find('{')?..])?;
    Some(vec![Call::new(name, arguments)])
}

/// A brace that no quoted key follows is prose, as in `\frac{1}{2}`.
fn json_start(text: &str) -> Option<usize> {
    Some(
        crate::pattern!(r#"(?:\[\s*)?\{\s*["']"#)
            .find(text)?
            .start(),
    )
}

/// As [`take_json`], but a bracket too many spoils it, as it would on a server.
fn take_balanced_json(text: &str) -> Option<(Value, &str)> {
    take_json(text).filter(|(_, rest)| !rest.trim_start().starts_with(['}', ']']))
}

/// The JSON at the start of `text`, and what follows it.
fn take_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

/// The name of a tool or of an argument at the start of `text`, and what follows it.
fn take_name(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let name = crate::pattern!(r"^[\w.-]+").find(text)?;
    Some(text.split_at(name.end()))
}

/// What follows `mark` at the start of `text`. Spaces and line breaks count in neither.
fn after_mark<'a>(mark: &str, text: &'a str) -> Option<&'a str> {
    let mut words = mark.split_whitespace();
    words.try_fold(text, |rest, word| rest.trim_start().strip_prefix(word))
}

/// What follows the first `mark` in `text`. `None` for a blank mark.
fn after_first<'a>(mark: &str, text: &'a str) -> Option<&'a str> {
    let first_word = mark.split_whitespace().next()?;
    let mut places = text.match_indices(first_word);
    places.find_map(|(start, _)| after_mark(mark, &text[start..]))
}

#[cfg(test)]
mod tests;
