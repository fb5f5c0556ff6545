//! An object's fields, read by taking them out.

use anyhow::{Result, bail};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// Keys are read in any letter case, and a null counts as absent.
pub struct Fields(Map<String, Value>);

impl Fields {
    /// Only the top level is folded: deeper keys, such as a tool's arguments, are content.
    pub fn of(object: Map<String, Value>) -> Self {
        let present = object.into_iter().filter(|(_, value)| !value.is_null());
        Self(
            present
                .map(|(key, value)| (key.trim().to_lowercase(), value))
                .collect(),
        )
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// The first of these keys that is there.
    pub fn first_of<'key>(&self, keys: &[&'key str]) -> Option<&'key str> {
        keys.iter().copied().find(|key| self.0.contains_key(*key))
    }

    pub fn take(&mut self, keys: &[&str]) -> Option<Value> {
        self.0.shift_remove(self.first_of(keys)?)
    }

    /// A text, which people also write as a number.
    pub fn take_text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        let Some(key) = self.first_of(keys) else {
            return Ok(None);
        };
        match self.0.shift_remove(key).unwrap_or_default() {
            Value::String(text) => Ok(Some(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Some(scalar.to_string())),
            _ => bail!("`{key}` must be text"),
        }
    }

    /// An id or a category. One that is no text stays, and is reported with the rest.
    pub fn take_label(&mut self, key: &str) -> Option<String> {
        let is_label = self
            .get(key)
            .is_some_and(|value| value.is_string() || value.is_number());
        if is_label {
            self.take_text(&[key]).ok()?
        } else {
            None
        }
    }

    /// What was not taken, in alphabetical order.
    pub fn rest(mut self) -> Map<String, Value> {
        self.0.sort_keys();
        self.0
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// Whether a message's field could hold something that was said, and not only a label or a weight.
pub fn holds_text(key: &str, value: &Value) -> bool {
    let is_label = key == "name" || key == "id" || key.ends_with("_id");
    !is_label && has_words(value)
}

fn has_words(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(items) => items.iter().any(has_words),
        Value::Object(fields) => fields.values().any(has_words),
        _ => false,
    }
}

/// The keys that were never read, over all the items of a file.
#[derive(Default)]
pub struct Leftovers(BTreeSet<String>);

impl Leftovers {
    const MOST_NAMED: usize = 12;

    pub fn add(&mut self, fields: Fields) {
        let is_empty = |value: &Value| *value == "" || value.as_array().is_some_and(Vec::is_empty);
        self.0.extend(
            fields
                .0
                .into_iter()
                .filter(|(_, value)| !is_empty(value))
                .map(|(key, _)| key),
        );
    }

    pub fn warning(&self, file: &str) -> Option<String> {
        let named = self.0.iter().take(Self::MOST_NAMED);
        let mut keys: Vec<String> = named
            .map(|key| format!("`{}`", crate::wording::shortened(key, 40)))
            .collect();
        if self.0.len() > keys.len() {
            keys.push(format!("{} more", self.0.len() - keys.len()));
        }
        match &keys[..] {
            [] => None,
            [only] => Some(format!("{file}: the key {only} is ignored")),
            several => Some(format!(
                "{file}: the keys {} are ignored",
                several.join(", ")
            )),
        }
    }
}
