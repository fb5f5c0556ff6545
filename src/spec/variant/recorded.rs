//! A variant as a record holds it.

use super::Variant;
use crate::wording::without_home;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

/// The text of a spec together with its variant, so that nothing which reads a record has to parse
/// one.
///
/// Only the text is stored, and it is kept to the letter: results are matched by it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct RecordedSpec {
    text: String,
    variant: Option<Box<Variant>>,
}

impl RecordedSpec {
    /// Records are published, so the text does not spell out the home folder.
    pub fn of(variant: &Variant) -> Self {
        Self {
            text: without_home(&variant.to_string()),
            variant: Some(Box::new(variant.clone())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the record does not say what ran.
    pub fn is_unknown(&self) -> bool {
        self.text.is_empty()
    }

    /// `None` if it is unknown, or is one that only a later release can read.
    pub fn variant(&self) -> Option<&Variant> {
        self.variant.as_deref()
    }
}

impl PartialEq for RecordedSpec {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for RecordedSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<String> for RecordedSpec {
    fn from(text: String) -> Self {
        let variant = text.parse().ok().filter(|_| !text.is_empty());
        Self {
            text,
            variant: variant.map(Box::new),
        }
    }
}

impl From<RecordedSpec> for String {
    fn from(spec: RecordedSpec) -> Self {
        spec.text
    }
}

impl JsonSchema for RecordedSpec {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
