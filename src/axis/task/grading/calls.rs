//! Whether an answer makes the right calls.

use super::is_same_value;
use crate::axis::task::record::Grade;
use crate::input::conversation::Call;
use crate::input::data::literal;
use crate::input::tasks::{Accepted, ExpectedCall};
use crate::input::template::{CallShape, Called};
use serde_json::Value;

pub(super) fn grade(answer: &str, expected: &[ExpectedCall], shape: &CallShape) -> Grade {
    match shape.read(answer) {
        Called::Nothing => Grade::NoCall,
        Called::Unreadable => Grade::UnreadableCall,
        Called::Calls(calls) => {
            let matcher = Matcher {
                are_untyped: shape.has_untyped_arguments(),
            };
            Grade::right_if(matcher.all_match(calls, expected))
        }
    }
}

/// For calls that have been read already.
pub fn grade_calls(calls: &[Call], expected: &[ExpectedCall]) -> Grade {
    if calls.iter().any(|call| !call.arguments.is_object()) {
        return Grade::UnreadableCall;
    }
    Grade::right_if(Matcher { are_untyped: false }.all_match(calls.into(), expected))
}

#[derive(Clone, Copy)]
struct Matcher {
    /// Whether a text may stand for the value that it spells.
    are_untyped: bool,
}

impl Matcher {
    fn all_match(self, mut calls: Vec<Call>, expected: &[ExpectedCall]) -> bool {
        for wanted in expected {
            let Some(place) = calls.iter().position(|call| self.matches(call, wanted)) else {
                return false;
            };
            calls.remove(place);
        }
        calls.is_empty()
    }

    fn matches(self, call: &Call, expected: &ExpectedCall) -> bool {
        let Some(given) = call.arguments.as_object() else {
            return false;
        };
        let is_given_rightly = |(key, accepted): (&String, &Accepted)| match given.get(key) {
            Some(value) => self.is_accepted(value, accepted, expected.follows_bfcl),
            None => accepted.may_be_absent,
        };
        call.name == expected.name
            && given.keys().all(|key| expected.arguments.contains_key(key))
            && expected.arguments.iter().all(is_given_rightly)
    }

    fn is_accepted(self, given: &Value, accepted: &Accepted, follows_bfcl: bool) -> bool {
        let mut readings = vec![given.clone()];
        if self.are_untyped {
            readings.extend(given.as_str().and_then(literal::parse));
        }
        let is_equal = if follows_bfcl {
            is_bfcl_match
        } else {
            is_same_value
        };
        let is_listed = |reading| accepted.values.iter().any(|value| is_equal(reading, value));
        readings.iter().any(is_listed)
    }
}

/// Texts match whatever their case, spaces and some signs. In an expected object, each key lists
/// the values that it may have.
fn is_bfcl_match(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::String(found), Value::String(expected)) => {
            standardised(found) == standardised(expected)
        }
        (Value::Array(found), Value::Array(expected)) => {
            let mut pairs = found.iter().zip(expected);
            found.len() == expected.len() && pairs.all(|(a, b)| is_bfcl_match(a, b))
        }
        (Value::Object(found), Value::Object(expected)) => {
            let is_given_rightly = |(key, listed): (&String, &Value)| {
                let mut values = listed.as_array().into_iter().flatten();
                match found.get(key) {
                    Some(given) => values.any(|value| is_bfcl_match(given, value)),
                    None => values.any(|value| value == ""),
                }
            };
            found.keys().all(|key| expected.contains_key(key))
                && expected.iter().all(is_given_rightly)
        }
        _ => is_same_value(found, expected),
    }
}

fn standardised(text: &str) -> String {
    let bare = text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "");
    bare.to_lowercase().replace('\'', "\"")
}
