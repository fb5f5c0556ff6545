//! The calls of tools in an assistant's message.

use super::fields::Fields;
use crate::input::conversation::Call;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

const ARGUMENT_KEYS: [&str; 4] = ["arguments", "parameters", "input", "args"];

/// Reads one call or a list of them, which data sets also hold as JSON text.
pub fn read_calls(calls: Value) -> Result<Vec<Call>> {
    match calls {
        Value::Null => Ok(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        Value::String(text) => {
            let parsed = serde_json::from_str(&text).context("its function call is not JSON")?;
            read_calls(parsed)
        }
        Value::Array(calls) => calls.into_iter().map(read_call).collect(),
        call => Ok(vec![read_call(call)?]),
    }
}

/// Reads a call whose name and arguments stand either in it, or under its key `function`.
pub fn read_call(call: Value) -> Result<Call> {
    let Value::Object(call) = call else {
        bail!("a tool call must be an object with `name` and `arguments`")
    };
    let mut fields = Fields::of(call);
    let id = fields.take_label("id");
    if let Some(Value::Object(function)) = fields.take(&["function"]) {
        fields = Fields::of(function);
    }
    let name = fields.take_text(&["name"])?;
    let name = name.context("a tool call has no `name`")?;

    let mut call = Call {
        id,
        name,
        arguments: json!({}),
        arguments_as_written: None,
    };
    match fields.take(&ARGUMENT_KEYS) {
        Some(Value::String(text)) => {
            call.arguments = parse_arguments(&text);
            call.arguments_as_written = Some(text);
        }
        Some(arguments) => call.arguments = arguments,
        None => {}
    }
    Ok(call)
}

/// A blank text stands for no arguments, and one that is not JSON stays a text.
fn parse_arguments(text: &str) -> Value {
    if text.trim().is_empty() {
        return json!({});
    }
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
