//! JSON objects, one to a line or all in one array.

use anyhow::{Result, anyhow};
use serde_json::Value;

/// Each value with where it stands, such as `line 3`. Blank lines and comments are skipped,
/// and keys are read in any letter case.
pub fn parse(text: &str) -> Result<Vec<(String, Value)>> {
    let invalid = |line: usize, error: serde_json::Error| {
        let cause = error.to_string();
        anyhow!("line {line}: not valid JSON ({})", cause.split(" at line").next().unwrap_or(&cause))
    };
    // Comments are blanked, not removed, so that line numbers hold.
    let lines: Vec<&str> = text.lines().map(|line| if is_comment(line) { "" } else { line }).collect();
    if lines.iter().find_map(|line| line.trim().chars().next()) == Some('[') {
        let items: Vec<Value> =
            serde_json::from_str(&lines.join("\n")).map_err(|error| invalid(error.line(), error))?;
        return Ok((1..)
            .zip(items)
            .map(|(number, item)| (format!("item {number}"), lower_case_keys(item)))
            .collect());
    }
    let filled = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
    filled
        .map(|(number, line)| {
            Ok((
                format!("line {number}"),
                lower_case_keys(serde_json::from_str(line).map_err(|error| invalid(number, error))?),
            ))
        })
        .collect()
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#') || line.trim_start().starts_with("//")
}

/// Only the top level: deeper keys, such as a tool's arguments, are content.
pub fn lower_case_keys(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key.trim().to_lowercase(), value)).collect()
        }
        other => other,
    }
}

/// A label such as an id or a category, which people also write as a number.
pub fn label(value: &Value) -> Option<String> {
    value.as_str().map(Into::into).or(value.as_number().map(ToString::to_string))
}

pub fn has_json_extension(path: &std::path::Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}
