//! The layout of items that a model answers in its own words: a prompt, and one key that says what
//! is right.

use super::reading::nested;
use super::{Expected, ExpectedCall, Schema, Written};
use crate::input::data::{Fields, read_calls};
use crate::input::prompts::take_prompt;
use crate::wording::shortened;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The keys that can say what is right.
pub const EXPECTING_KEYS: [&str; 7] = [
    "number", "exact", "pattern", "json", "schema", "call", "answer",
];

pub fn read(fields: &mut Fields) -> Result<Written> {
    let expected = take_expected(fields)?;
    let conversation = take_prompt(fields)?;
    ensure!(
        conversation.tools.is_some() || !matches!(expected, Expected::Calls(_)),
        "it expects a call, but has no `tools`"
    );
    let right_text = match &expected {
        Expected::Exact(text) => Some(text.clone()),
        _ => None,
    };
    Ok(Written {
        conversation,
        expected,
        right_text,
    })
}

fn take_expected(fields: &mut Fields) -> Result<Expected> {
    let mut given = EXPECTING_KEYS.to_vec();
    given.retain(|key| fields.has(key));
    let mut text_of = |key| anyhow::Ok(fields.take_text(&[key])?.unwrap_or_default());
    match given[..] {
        [] => bail!("it has none of `{}`", EXPECTING_KEYS.join("`, `")),
        ["number"] => number(&text_of("number")?),
        ["exact"] => exact(&text_of("exact")?),
        ["pattern"] => pattern(text_of("pattern")?),
        ["answer"] => answer(&text_of("answer")?),
        ["json"] | ["schema"] | ["json", "schema"] => take_json(fields),
        ["call"] => calls(fields.take(&["call"]).unwrap_or_default()),
        _ => bail!("it has `{}`; keep one", given.join("` and `")),
    }
}

fn number(text: &str) -> Result<Expected> {
    let plain_number = crate::pattern!(r"^-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?$");
    let parsed = text.trim().replace(',', "").parse::<f64>();
    match parsed {
        Ok(number) if number.is_finite() && plain_number.is_match(text.trim()) => {
            Ok(Expected::Number(number))
        }
        _ => bail!(
            "`{}` is not a number; write it like 1234.5",
            shortened(text.trim(), 40)
        ),
    }
}

fn exact(text: &str) -> Result<Expected> {
    ensure!(!text.trim().is_empty(), "its right answer is blank");
    Ok(Expected::Exact(text.trim().into()))
}

/// GSM8K's number follows `####`. Any other answer is a number if it can be, and else a text.
fn answer(text: &str) -> Result<Expected> {
    match text.rsplit_once("####") {
        Some((_, result)) => number(result),
        None => number(text).or_else(|_| exact(text)),
    }
}

fn pattern(text: String) -> Result<Expected> {
    regex::Regex::new(&text).context("`pattern` is not a regular expression")?;
    ensure!(
        !text.is_empty(),
        "`pattern` is empty, and so matches anything"
    );
    Ok(Expected::Pattern(text))
}

fn take_json(fields: &mut Fields) -> Result<Expected> {
    let schema = fields.take(&["schema"]).map(nested);
    if let Some(schema) = &schema {
        Schema::compile(schema)?;
    }
    let value = match fields.take(&["json"]).map(nested) {
        None | Some(Value::Bool(true)) => None,
        // As a spreadsheet saves it.
        Some(Value::String(text)) if text == "TRUE" => None,
        Some(value @ (Value::Object(_) | Value::Array(_))) => Some(value),
        Some(_) => bail!("`json` must be true, or the object or list that is right"),
    };
    Ok(Expected::Json { schema, value })
}

fn calls(given: Value) -> Result<Expected> {
    let mut expected = Vec::new();
    for call in read_calls(nested(given))? {
        let Value::Object(arguments) = call.arguments else {
            bail!("the arguments of `call` must be an object")
        };
        expected.push(ExpectedCall::exactly(&call.name, arguments));
    }
    ensure!(!expected.is_empty(), "`call` holds no call");
    Ok(Expected::Calls(expected))
}
