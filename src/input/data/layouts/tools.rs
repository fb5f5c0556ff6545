//! The tools that a conversation offers to the model.

use super::parsed_if_text;
use crate::input::data::fields::Fields;
use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

/// The item's tools in OpenAI's form and key order, also where the data has bare schemas.
///
/// `None` if it has no tools.
pub fn take_tools(fields: &mut Fields) -> Result<Option<Vec<Value>>> {
    let given = fields.take(&["tools", "functions"]).unwrap_or_default();
    let tools = read_tools(given)?;
    if tools.is_empty() {
        return Ok(None);
    }
    Ok(Some(tools))
}

fn read_tools(tools: Value) -> Result<Vec<Value>> {
    match parsed_if_text(tools) {
        Value::Null => Ok(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        Value::Array(tools) => tools.into_iter().map(read_tool).collect(),
        tool @ Value::Object(_) => Ok(vec![read_tool(tool)?]),
        _ => bail!("`tools` must be a list of tools, or such a list as JSON text"),
    }
}

fn read_tool(tool: Value) -> Result<Value> {
    let mut tool = parsed_if_text(tool);
    if is_built_in(&tool) {
        return Ok(tool);
    }
    let function = if tool["function"].is_object() {
        tool["function"].take()
    } else {
        tool
    };
    let Value::Object(mut function) = function else {
        bail!("a tool must be an object with a `name`")
    };
    ensure!(function.contains_key("name"), "a tool has no `name`");
    function.shift_remove("type");
    Ok(json!({ "type": "function", "function": in_openai_order(function) }))
}

/// Whether it is no function but a tool of the provider's own, which has only a type.
fn is_built_in(tool: &Value) -> bool {
    let has_other_type = tool["type"].as_str().is_some_and(|kind| kind != "function");
    has_other_type && tool["name"].is_null()
}

/// A function's name, description and parameters, and then its other keys in alphabetical order.
fn in_openai_order(mut given: Map<String, Value>) -> Map<String, Value> {
    let mut function = Map::new();
    for key in ["name", "description"] {
        if let Some(value) = given.shift_remove(key) {
            function.insert(key.into(), value);
        }
    }
    // The second is Anthropic's name for the first.
    for key in ["parameters", "input_schema"] {
        if let Some(parameters) = given.shift_remove(key) {
            function.insert("parameters".into(), parsed_if_text(parameters));
        }
    }
    given.sort_keys();
    function.extend(given);
    function
}
