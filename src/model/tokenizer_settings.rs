//! What decides how a model's file turns text into tokens, apart from the vocabulary itself.
//!
//! Every variant is given the reference's tokens, so a difference here shows in use and in no figure.

use super::ModelFile;
use super::gguf::Value;
use crate::disk::digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Longer values are known by their hashes.
const LONGEST_SHOWN: usize = 24;

/// Each key under `tokenizer.`, with its value in short. Reference files store this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenizerSettings(BTreeMap<String, String>);

impl TokenizerSettings {
    pub fn of(model: &ModelFile) -> Self {
        let settings = model
            .metadata
            .0
            .iter()
            .filter(|(key, _)| key.starts_with("tokenizer.") && key != "tokenizer.ggml.tokens");
        Self(
            settings
                .map(|(key, value)| (key.clone(), in_short(value)))
                .collect(),
        )
    }

    /// A warning, if the model called `name` has other settings than the `reference`.
    pub fn warning(&self, reference: &Self, name: &str) -> Option<String> {
        let keys: BTreeSet<&String> = self.0.keys().chain(reference.0.keys()).collect();
        let mut differences = Vec::new();
        for key in keys {
            let [ours, theirs] =
                [self, reference].map(|side| side.0.get(key).map_or("none", String::as_str));
            if ours != theirs {
                differences.push(format!("{key} ({ours} against {theirs})"));
            }
        }
        (!differences.is_empty()).then(|| {
            format!(
                "{name} differs from the reference in {}; it was given the reference's tokens, so in use it may answer otherwise than these figures show",
                differences.join(", ")
            )
        })
    }
}

fn in_short(value: &Value) -> String {
    match value {
        Value::Scalar(super::gguf::Kind::Bool, _) => (value.as_count() != Some(0)).to_string(),
        Value::Scalar(..) => value
            .as_number()
            .map_or("negative".into(), |number| number.to_string()),
        Value::Text(text) if text.len() <= LONGEST_SHOWN => String::from_utf8_lossy(text).into(),
        Value::Text(text) => format!("hash {:.8}", digest::of_bytes(text)),
        Value::Array(_, items) => {
            let bytes = items.iter().flat_map(|item| match item {
                Value::Text(text) => [&text[..], &[0]].concat(),
                other => other.as_number().unwrap_or(f64::NAN).to_le_bytes().into(),
            });
            format!("hash {:.8}", digest::of_bytes(bytes.collect::<Vec<u8>>()))
        }
    }
}

/// llama.cpp then splits text by a default rule, and says so only in its log.
pub fn warning_of_missing_splitter(model: &ModelFile) -> Option<String> {
    let is_byte_pair = model.metadata.text("tokenizer.ggml.model") == Some("gpt2");
    let lacks_splitter = model
        .metadata
        .text("tokenizer.ggml.pre")
        .is_none_or(str::is_empty);
    (is_byte_pair && lacks_splitter).then(|| {
        format!(
            "{} lacks tokenizer.ggml.pre, as older files do, so llama.cpp tokenizes text for it wrongly; use a newer conversion",
            model.name()
        )
    })
}
