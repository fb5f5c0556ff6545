//! Learns the shape of a call by having the template render one whose every word is known.

use super::pairs::{Marks, Pairs};
use super::{CallShape, take_json};
use crate::input::conversation::{Call, Message};
use crate::input::template::probes::{self, CALL_NAME};
use crate::input::template::{Template, empty_if_refused, marker_pattern};
use crate::wording::common_start;
use anyhow::Result;
use serde_json::{Value, json};

/// In alphabetical order, since some templates sort them.
const KEYS: [&str; 2] = ["probe_key_a", "probe_key_b"];
const TEXTS: [&str; 2] = ["probe_text_a", "probe_text_b"];
const NUMBERS: [u32; 2] = [72_913, 58_467];

impl CallShape {
    pub(in crate::input::template) fn learn(template: &Template) -> Result<Self> {
        // Kimi's template shows only a call's id, in which the model writes the name.
        for id in [None, Some(format!("functions.{CALL_NAME}:0"))] {
            let with_texts = written_call(template, id.clone(), TEXTS.map(Value::from))?;
            let with_numbers = written_call(template, id, NUMBERS.map(Value::from))?;
            if let Some(shape) = Self::of_examples(&with_texts, &with_numbers) {
                return Ok(shape);
            }
        }
        Ok(Self::AnyJson)
    }

    fn of_examples(with_texts: &str, with_numbers: &str) -> Option<Self> {
        let name_start = with_texts.find(CALL_NAME)?;
        if let Some(shape) = json_around(with_texts, name_start) {
            return Some(shape);
        }

        let opening = opening_of_name(&with_texts[..name_start])?.into();
        let after_name = &with_texts[name_start..];
        let as_json = after_name
            .find('{')
            .and_then(|start| take_json(&after_name[start..]));
        if as_json.is_some_and(|(arguments, _)| arguments[KEYS[0]] == TEXTS[0]) {
            return Some(Self::NameThenJson { opening });
        }

        let texts = Gaps::of(with_texts, TEXTS.map(String::from))?;
        let numbers = Gaps::of(with_numbers, NUMBERS.map(|number| number.to_string()))?;
        let of_text = texts.marks();
        let closed = of_text.closing.len();
        let pairs = Pairs {
            first: texts.first.into(),
            separator: texts.between[closed..].into(),
            ending: texts.last[closed..].trim_start().chars().take(1).collect(),
            of_text,
            of_others: numbers.marks(),
        };
        Some(Self::NameThenPairs { opening, pairs })
    }
}

/// What a model writes to make a call with these two values: from where that departs from a plain
/// answer. Empty if the template refuses.
fn written_call(
    template: &Template,
    id: Option<String>,
    [first, second]: [Value; 2],
) -> Result<String> {
    let mut conversation = probes::calling("");
    let arguments = json!({ KEYS[0]: first, KEYS[1]: second });
    conversation.messages[1].tool_calls = vec![Call {
        id,
        ..Call::new(CALL_NAME, arguments)
    }];
    let calling = empty_if_refused(template.render(&conversation))?;

    conversation.messages[1] = Message::assistant(probes::ANSWER);
    let answering = empty_if_refused(template.render(&conversation))?;

    let shared = common_start(&calling, &answering).len();
    // Two markers may start alike, and the call's own must stay whole.
    let mut markers = marker_pattern().find_iter(&calling);
    let split_marker = markers.find(|marker| marker.range().contains(&shared));
    let start = split_marker.map_or(shared, |marker| marker.start());
    Ok(calling[start..].into())
}

/// The shape of a call whose name stands inside a JSON object, beside its arguments.
fn json_around(written: &str, name_start: usize) -> Option<CallShape> {
    written[..name_start]
        .rmatch_indices('{')
        .find_map(|(start, _)| {
            let (call, _) = take_json(&written[start..])?;
            let key_of = |holds: fn(&Value) -> bool| {
                let (key, _) = call.as_object()?.iter().find(|(_, value)| holds(value))?;
                Some(key.clone())
            };
            let last_marker = marker_pattern().find_iter(&written[..start]).last();
            Some(CallShape::Json {
                name_key: key_of(|value| value == CALL_NAME)?,
                arguments_key: key_of(|value| value.to_string().contains(KEYS[0]))?,
                opening: last_marker.map_or("", |marker| marker.as_str()).into(),
            })
        })
}

/// What announces a tool's name: the last word before it, from the last marker in that word on.
fn opening_of_name(before: &str) -> Option<&str> {
    let last_word = before.split_whitespace().next_back()?;
    let last_marker = marker_pattern().find_iter(last_word).last();
    let start = last_marker.map_or(0, |marker| marker.start());

    // A tag's attribute is announced by the tag, since its arguments may have the same attribute.
    match crate::pattern!(r"<[^<>\s]+\s[^<>]*$").find(before) {
        Some(open_tag) => Some(open_tag.as_str()),
        None => Some(&last_word[start..]),
    }
}

/// What stands around the known words of a call with two arguments.
struct Gaps<'a> {
    /// Between the name and the first key.
    first: &'a str,
    /// Between a key and its value.
    before_value: &'a str,
    /// Between the first value and the second key.
    between: &'a str,
    /// After the second value.
    last: &'a str,
}

impl<'a> Gaps<'a> {
    fn of(written: &'a str, values: [String; 2]) -> Option<Self> {
        let (_, rest) = written.split_once(CALL_NAME)?;
        let (first, rest) = rest.split_once(KEYS[0])?;
        let (before_value, rest) = rest.split_once(&values[0])?;
        let (between, rest) = rest.split_once(KEYS[1])?;
        let (_, last) = rest.split_once(&values[1])?;
        Some(Self {
            first,
            before_value,
            between,
            last,
        })
    }

    fn marks(&self) -> Marks {
        Marks {
            opening: self.before_value.into(),
            closing: common_start(self.between, self.last).into(),
        }
    }
}
