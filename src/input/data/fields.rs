//! An object's fields, read by taking them out.

use crate::wording::shortened;
use anyhow::{Result, bail};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// The fields of an object that were not read yet.
///
/// Keys are read in any letter case, and a null counts as absent.
pub struct Fields {
    unread: Map<String, Value>,
}

impl Fields {
    /// Only the top level's keys are put in lower case. Deeper ones, such as a tool's arguments,
    /// are content.
    pub fn of(object: Map<String, Value>) -> Self {
        let unread = object
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.trim().to_lowercase(), value))
            .collect();
        Self { unread }
    }

    pub fn has(&self, key: &str) -> bool {
        self.unread.contains_key(key)
    }

    /// Looks at a field, and leaves it in.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.unread.get(key)
    }

    /// The first of these keys that is there.
    pub fn first_of<'key>(&self, keys: &[&'key str]) -> Option<&'key str> {
        keys.iter().copied().find(|key| self.has(key))
    }

    /// Takes out the value under the first of these keys that is there.
    pub fn take(&mut self, keys: &[&str]) -> Option<Value> {
        let key = self.first_of(keys)?;
        self.unread.shift_remove(key)
    }

    /// As [`Self::take`], for a text. People also write one as a number, or as `true` or `false`.
    pub fn take_text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        let Some(key) = self.first_of(keys) else {
            return Ok(None);
        };
        match self.unread.shift_remove(key) {
            Some(Value::String(text)) => Ok(Some(text)),
            Some(scalar @ (Value::Number(_) | Value::Bool(_))) => Ok(Some(scalar.to_string())),
            _ => bail!("`{key}` must be text"),
        }
    }

    /// Takes out an id or a category. One that is neither text nor a number stays, and is reported
    /// with the rest.
    pub fn take_label(&mut self, key: &str) -> Option<String> {
        let label = match self.get(key)? {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        self.unread.shift_remove(key);
        Some(label)
    }

    /// What was not taken, in alphabetical order.
    pub fn rest(mut self) -> Map<String, Value> {
        self.unread.sort_keys();
        self.unread
    }

    /// The keys that were not taken, in the order in which they were written.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.unread.keys().map(String::as_str)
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
pub struct Leftovers {
    keys: BTreeSet<String>,
}

impl Leftovers {
    /// A warning names this many keys at most, and only counts the others.
    const MOST_NAMED: usize = 12;
    /// A longer key is shortened in a warning.
    const MOST_KEY_CHARACTERS: usize = 40;

    /// Notes what is left of one item. Nothing is lost with an empty text or an empty list.
    pub fn add(&mut self, fields: Fields) {
        for (key, value) in fields.unread {
            let is_empty = value == "" || value.as_array().is_some_and(Vec::is_empty);
            if !is_empty {
                self.keys.insert(key);
            }
        }
    }

    /// A warning that names the keys, unless there are none.
    pub fn warning(&self, file: &str) -> Option<String> {
        let mut names = Vec::new();
        for key in self.keys.iter().take(Self::MOST_NAMED) {
            names.push(format!("`{}`", shortened(key, Self::MOST_KEY_CHARACTERS)));
        }
        let unnamed = self.keys.len() - names.len();
        if unnamed > 0 {
            names.push(format!("{unnamed} more"));
        }
        let listed = names.join(", ");
        match names.len() {
            0 => None,
            1 => Some(format!("{file}: the key {listed} is ignored")),
            _ => Some(format!("{file}: the keys {listed} are ignored")),
        }
    }
}
