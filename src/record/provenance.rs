//! What a record says of its run's inputs and machine.
//!
//! The doc comments of these types are published in the record's schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Where a run's figures come from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    pub refract: String,
    /// UTC, in RFC 3339.
    pub created: String,
    pub command: String,
    #[serde(default)]
    pub sources: Sources,
    /// The reference's.
    pub model: ModelIdentity,
    /// The one that `-m` named, where the reference is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested_model: Option<ModelIdentity>,
    pub corpus: Option<TextIdentity>,
    pub prompts: Option<TextIdentity>,
    /// Inherited variables that can change a logit.
    pub environment: BTreeMap<String, String>,
    /// Chunks that this run decoded itself, over all variants; the rest came from the store.
    pub chunk_passes: usize,
    /// How often the linked llama.cpp loaded weights for it. Null on a cluster.
    #[serde(default)]
    pub model_loads: Option<usize>,
    /// Of the file that stood in for the reference.
    pub reference_file_sha256: Option<String>,
    /// Whether every side ran by itself, so that even a copy of the reference could differ from it.
    #[serde(default)]
    pub no_cache: bool,
}

impl Provenance {
    /// The model that the candidates were made from.
    pub fn model_under_test(&self) -> &ModelIdentity {
        self.tested_model.as_ref().unwrap_or(&self.model)
    }
}

/// A run's inputs as they were named. Older records have none of this.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sources {
    /// The command, with the flags of its `--config` in place of that file.
    pub command: Option<String>,
    /// The files and folders that it read on its own machine.
    pub local_files: Vec<String>,
    pub model: Option<String>,
    pub corpus: Vec<String>,
    pub prompts: Option<String>,
    pub tasks: Vec<String>,
    pub chat_template: Option<String>,
}

/// What a model file is known by.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelIdentity {
    pub name: String,
    pub sha256: String,
    pub architecture: String,
    pub parameters: u64,
    pub trained_ctx: Option<usize>,
    pub quantized: bool,
}

/// What a corpus or a set of prompts is known by.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TextIdentity {
    /// The names of the files that were scored, or `embedded`.
    pub name: String,
    /// Of the decoded documents or prompts as JSON, so the way in which a file was saved does not count.
    pub sha256: String,
    /// The hash that protocol 1 gave the same files, where it read their conversations otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_sha256: Option<String>,
    /// Of all the text. Null where only the start of one long document was tokenized.
    pub tokens: Option<usize>,
}

impl TextIdentity {
    /// Whether both stand for the same text. A record of protocol 1, or one made from its reference
    /// files, has that protocol's hash, so `earlier_sha256` counts too.
    pub(super) fn is_same_text(&self, other: &Self) -> bool {
        self.sha256 == other.sha256
            || self.earlier_sha256.as_ref() == Some(&other.sha256)
            || other.earlier_sha256.as_ref() == Some(&self.sha256)
    }
}
