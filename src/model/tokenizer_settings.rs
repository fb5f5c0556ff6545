//! What decides how a model's file turns text into tokens, apart from the vocabulary itself.
//!
//! Every variant is given the reference's tokens, so a difference here shows in use and in no
//! figure.

use super::ModelFile;
use super::gguf::{Kind, Value};
use crate::disk::digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Longer texts are known by their hashes.
const MAX_SHOWN_BYTES: usize = 24;

/// Each key under `tokenizer.`, with its value in short. Reference files store this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenizerSettings(BTreeMap<String, String>);

impl TokenizerSettings {
    pub fn of(model: &ModelFile) -> Self {
        let mut settings = BTreeMap::new();
        for (key, value) in &model.metadata.entries {
            if key.starts_with("tokenizer.") && key != "tokenizer.ggml.tokens" {
                settings.insert(key.clone(), in_short(value));
            }
        }
        Self(settings)
    }

    /// A warning, if the model called `name` has other settings than the `reference`.
    pub fn warning(&self, reference: &Self, name: &str) -> Option<String> {
        let keys: BTreeSet<&String> = self.0.keys().chain(reference.0.keys()).collect();
        let mut differences = Vec::new();
        for key in keys {
            let ours = self.shown(key);
            let theirs = reference.shown(key);
            if ours != theirs {
                differences.push(format!("{key} ({ours} against {theirs})"));
            }
        }
        if differences.is_empty() {
            return None;
        }
        Some(format!(
            "{name} differs from the reference in {}; it was given the reference's tokens, \
             so in use it may answer otherwise than these figures show",
            differences.join(", ")
        ))
    }

    fn shown(&self, key: &str) -> &str {
        self.0.get(key).map_or("none", String::as_str)
    }
}

/// The value itself where it is short, and otherwise its hash.
fn in_short(value: &Value) -> String {
    match value {
        Value::Scalar(Kind::Bool, _) => (value.as_count() != Some(0)).to_string(),
        Value::Scalar(..) => match value.as_number() {
            Some(number) => number.to_string(),
            None => "negative".into(),
        },
        Value::Text(text) if text.len() <= MAX_SHOWN_BYTES => String::from_utf8_lossy(text).into(),
        Value::Text(text) => short_hash(text),
        Value::Array(_, items) => short_hash(&joined_bytes(items)),
    }
}

fn joined_bytes(items: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for item in items {
        if let Value::Text(text) = item {
            bytes.extend(text);
            bytes.push(0);
        } else {
            let number = item.as_number().unwrap_or(f64::NAN);
            bytes.extend(number.to_le_bytes());
        }
    }
    bytes
}

fn short_hash(bytes: &[u8]) -> String {
    format!("hash {:.8}", digest::of_bytes(bytes))
}

/// A warning, if a byte-pair model does not say how to split text before merging. llama.cpp then
/// splits it by a default rule, and says so only in its log.
pub fn warning_of_missing_splitter(model: &ModelFile) -> Option<String> {
    let is_byte_pair = model.metadata.text("tokenizer.ggml.model") == Some("gpt2");
    let splitter = model.metadata.text("tokenizer.ggml.pre").unwrap_or("");
    if !is_byte_pair || !splitter.is_empty() {
        return None;
    }
    Some(format!(
        "{} lacks tokenizer.ggml.pre, as older files do, \
         so llama.cpp tokenizes text for it wrongly; use a newer conversion",
        model.name()
    ))
}
