//! Lists in `tokenizer.json`.

use serde_json::Value;

/// The steps of a `Sequence`, or the one step that stands in its place. Null has none.
pub fn steps<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    if value.is_null() || value["type"] == "Sequence" {
        items(&value[key])
    } else {
        std::slice::from_ref(value)
    }
}

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}
