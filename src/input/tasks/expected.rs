//! What makes a written answer right.
//!
//! Reference files store these types, so they may only gain fields with a default, and variants.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    /// The last number in the answer.
    Number(f64),
    /// The whole answer.
    Exact(String),
    /// A regular expression that matches somewhere in the answer.
    Pattern(String),
    /// Valid JSON, which fits the schema and equals the value if there are any.
    Json {
        schema: Option<Value>,
        value: Option<Value>,
    },
    /// These calls and no others, in any order.
    Calls(Vec<ExpectedCall>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedCall {
    pub name: String,
    pub arguments: BTreeMap<String, Accepted>,
    /// Whether values are compared as the Berkeley Function Calling Leaderboard compares them.
    pub follows_bfcl: bool,
}

/// The values that one argument may have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub values: Vec<Value>,
    pub may_be_absent: bool,
}

impl ExpectedCall {
    /// A call with exactly these arguments.
    pub fn exactly(name: &str, arguments: Map<String, Value>) -> Self {
        let only = |value| Accepted {
            values: vec![value],
            may_be_absent: false,
        };
        let arguments = arguments.into_iter().map(|(key, value)| (key, only(value)));
        Self {
            name: name.into(),
            arguments: arguments.collect(),
            follows_bfcl: false,
        }
    }
}

/// As reports show it.
impl fmt::Display for Expected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Exact(text) => write!(out, "{text}"),
            Self::Pattern(pattern) => write!(out, "a match of {pattern}"),
            Self::Json {
                value: Some(value), ..
            } => write!(out, "{value}"),
            Self::Json {
                schema: Some(_), ..
            } => write!(out, "JSON that fits the schema"),
            Self::Json { .. } => write!(out, "valid JSON"),
            Self::Calls(calls) => {
                let each = Vec::from_iter(calls.iter().map(ToString::to_string));
                write!(out, "{}", each.join(" and "))
            }
        }
    }
}

impl fmt::Display for ExpectedCall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut arguments = Vec::new();
        for (key, accepted) in &self.arguments {
            let mut values = Vec::from_iter(accepted.values.iter().map(Value::to_string));
            if accepted.may_be_absent {
                values.push("absent".into());
            }
            arguments.push(format!("{key}={}", values.join(" or ")));
        }
        write!(out, "{}({})", self.name, arguments.join(", "))
    }
}

/// A JSON Schema, ready to validate.
pub struct Schema {
    compiled: boon::Schemas,
    root: boon::SchemaIndex,
}

impl Schema {
    /// It never follows a `$ref` out of the schema, to a file or to the network.
    pub fn compile(schema: &Value) -> Result<Self> {
        const LOCATION: &str = "urn:task:schema";
        let mut compiler = boon::Compiler::new();
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let mut compiled = boon::Schemas::new();
        let refusal =
            |error| anyhow!("`schema` is not a JSON Schema that stands alone ({error:#})");
        compiler
            .add_resource(LOCATION, schema.clone())
            .map_err(refusal)?;
        let root = compiler.compile(LOCATION, &mut compiled).map_err(refusal)?;
        Ok(Self { compiled, root })
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.compiled.validate(value, self.root).is_ok()
    }
}
