//! Whether a written answer is right. Nothing that a model writes is ever run.

mod calls;

pub use calls::grade_calls;

use super::record::Grade;
use crate::input::tasks::{Expected, Schema};
use crate::input::template::{AnswerForm, Parted};
use anyhow::Result;
use serde_json::Value;

/// Numbers that differ by less than this share are one, since they went through decimal text.
const NUMBER_TOLERANCE: f64 = 1e-12;

/// Grades what a model wrote after `prompt`. Its reasoning does not count.
pub fn grade(written: &str, prompt: &str, expected: &Expected, form: &AnswerForm) -> Result<Grade> {
    let Some(after_reasoning) = Parted::of(written, prompt, &form.thinking).rest else {
        return Ok(Grade::NoAnswer);
    };
    let answer = form.answer_in(after_reasoning);
    Ok(match expected {
        Expected::Number(number) => {
            Grade::right_if(last_number(answer).is_some_and(|found| is_same_number(found, *number)))
        }
        Expected::Exact(text) => Grade::right_if(answer == text),
        Expected::Pattern(pattern) => Grade::right_if(regex::Regex::new(pattern)?.is_match(answer)),
        Expected::Json { schema, value } => grade_json(answer, schema.as_ref(), value.as_ref())?,
        // A call has markers of its own, which may be those that open an answer.
        Expected::Calls(expected) => calls::grade(after_reasoning, expected, &form.calls),
    })
}

fn is_same_number(a: f64, b: f64) -> bool {
    (a - b).abs() <= NUMBER_TOLERANCE * a.abs().max(b.abs())
}

/// A dash that follows a word, a number or a bracket is no sign.
fn last_number(text: &str) -> Option<f64> {
    let number = crate::pattern!(r"[0-9]{1,3}(?:,[0-9]{3})+\b(?:\.[0-9]+)?|[0-9]*\.?[0-9]+");
    // LaTeX has its own ways to part thousands.
    let text = crate::pattern!(r"([0-9])(?:\{,\}|,\\!|\\,)([0-9])").replace_all(text, "$1,$2");
    let found = number.find_iter(&text).last()?;
    let before = &text[..found.start()];
    let mut digits = found.as_str();
    // The full stop of a sentence that a number follows with no space is no decimal point.
    if before.ends_with(|last: char| last.is_alphanumeric() || last == '.') {
        digits = digits.trim_start_matches('.');
    }
    let magnitude: f64 = digits.replace(',', "").parse().ok()?;
    let is_negative = crate::pattern!(r"(?:^|[^\w)\]])[-−]\\?[$€£]?$").is_match(before);
    Some(if is_negative { -magnitude } else { magnitude })
}

fn grade_json(answer: &str, schema: Option<&Value>, value: Option<&Value>) -> Result<Grade> {
    let Ok(found) = serde_json::from_str::<Value>(fenced_or_whole(answer)) else {
        return Ok(Grade::InvalidJson);
    };
    match schema {
        Some(schema) if !Schema::compile(schema)?.accepts(&found) => {
            return Ok(Grade::BreaksSchema);
        }
        // A bare number or a quoted word is JSON only by accident.
        None if !found.is_object() && !found.is_array() => return Ok(Grade::InvalidJson),
        _ => {}
    }
    Ok(Grade::right_if(
        value.is_none_or(|value| is_same_value(&found, value)),
    ))
}

/// The first fenced block, if there is one.
fn fenced_or_whole(answer: &str) -> &str {
    let block = crate::pattern!(r"(?ms)^[ \t]*```[\w-]*(.*?)```[ \t]*$").captures(answer);
    block
        .and_then(|block| block.get(1))
        .map_or(answer, |inside| inside.as_str())
}

/// As JSON's equality, but 5 is 5.0.
fn is_same_value(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Number(found), Value::Number(expected)) if found.is_f64() || expected.is_f64() => {
            let both = found.as_f64().zip(expected.as_f64());
            both.is_some_and(|(found, expected)| is_same_number(found, expected))
        }
        (Value::Array(found), Value::Array(expected)) => {
            let mut pairs = found.iter().zip(expected);
            found.len() == expected.len() && pairs.all(|(a, b)| is_same_value(a, b))
        }
        (Value::Object(found), Value::Object(expected)) => {
            let has = |(key, value)| {
                found
                    .get::<String>(key)
                    .is_some_and(|found| is_same_value(found, value))
            };
            found.len() == expected.len() && expected.iter().all(has)
        }
        _ => found == expected,
    }
}

#[cfg(test)]
mod tests;
