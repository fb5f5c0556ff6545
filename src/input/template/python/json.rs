//! JSON as Python's `json.dumps` writes it.

use super::arguments;
use super::printing::{members, representation, text};
use minijinja::Error;
use minijinja::value::{Rest, Value, ValueKind, from_args};
use std::fmt::Write;

/// The options of Python's `json.dumps`, with the defaults that transformers gives them.
pub struct JsonStyle {
    /// Spaces for each level of nesting. `None` keeps all on one line.
    indent: Option<usize>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl Default for JsonStyle {
    fn default() -> Self {
        Self {
            indent: None,
            item_separator: ", ".into(),
            key_separator: ": ".into(),
            sort_keys: false,
            ensure_ascii: false,
        }
    }
}

/// The filter `tojson`.
pub fn to_json(value: Value, given: Rest<Value>) -> Result<String, Error> {
    let style = JsonStyle::of(&given)?;
    Ok(style.dump(&value))
}

impl JsonStyle {
    fn of(given: &[Value]) -> Result<Self, Error> {
        // Jinja's own filter takes the indent first, but transformers replaces it.
        let names = ["ensure_ascii", "indent", "separators", "sort_keys"];
        let arguments = arguments::in_order(given, &names)?;
        let (ensure_ascii, indent, separators, sort_keys): (Value, _, Option<Vec<String>>, Value) =
            from_args(&arguments)?;
        let mut style = Self {
            indent,
            sort_keys: sort_keys.is_true(),
            ensure_ascii: ensure_ascii.is_true(),
            ..Self::default()
        };
        if let Some([between_items, after_keys]) = separators.as_deref() {
            style.item_separator = between_items.clone();
            style.key_separator = after_keys.clone();
        } else if style.indent.is_some() {
            // A line break follows, so Python leaves the space out.
            style.item_separator = ",".into();
        }
        Ok(style)
    }

    /// The value as JSON text.
    pub fn dump(&self, value: &Value) -> String {
        self.dump_nested(value, 0)
    }

    /// `depth` is how many lists and dictionaries the value stands in.
    fn dump_nested(&self, value: &Value, depth: usize) -> String {
        match value.kind() {
            ValueKind::None | ValueKind::Undefined => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => representation(value),
            ValueKind::Seq | ValueKind::Iterable => self.dump_list(value, depth),
            ValueKind::Map => self.dump_dictionary(value, depth),
            _ => self.dump_as_string(value),
        }
    }

    fn dump_list(&self, list: &Value, depth: usize) -> String {
        let items: Vec<String> = members(list)
            .map(|item| self.dump_nested(&item, depth + 1))
            .collect();
        format!("[{}]", self.laid_out(&items, depth))
    }

    fn dump_dictionary(&self, dictionary: &Value, depth: usize) -> String {
        let mut keys: Vec<Value> = members(dictionary).collect();
        if self.sort_keys {
            keys.sort();
        }
        let mut entries = Vec::new();
        for key in keys {
            let item = dictionary.get_item(&key).unwrap_or_default();
            let item = self.dump_nested(&item, depth + 1);
            let key = self.dump_as_string(&key);
            entries.push(format!("{key}{}{item}", self.key_separator));
        }
        format!("{{{}}}", self.laid_out(&entries, depth))
    }

    fn dump_as_string(&self, value: &Value) -> String {
        let json = serde_json::Value::from(text(value)).to_string();
        if self.ensure_ascii {
            in_ascii(&json)
        } else {
            json
        }
    }

    /// What stands between the brackets: the items on one line, or each on a line of its own.
    fn laid_out(&self, items: &[String], depth: usize) -> String {
        let indent = match self.indent {
            Some(indent) if !items.is_empty() => indent,
            _ => return items.join(&self.item_separator),
        };
        let before_bracket = format!("\n{}", " ".repeat(indent * depth));
        let before_item = format!("{before_bracket}{}", " ".repeat(indent));
        let separator = format!("{}{before_item}", self.item_separator);
        format!("{before_item}{}{before_bracket}", items.join(&separator))
    }
}

/// Writes each character outside ASCII as the escapes of its UTF-16 units.
fn in_ascii(json: &str) -> String {
    let mut ascii = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => write!(ascii, r"\u{unit:04x}").expect("a string takes any text"),
        }
    }
    ascii
}
