//! Jinja, set up as transformers has it, with the date frozen.

use super::concatenation::with_python_concatenation;
use super::python;
use crate::wording::shortened;
use minijinja::{Environment, Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::HashSet;

/// What the one template in an environment is called, which Jinja's errors show.
const NAME: &str = "chat";
/// A template writes the text of its own errors, so a longer one is shortened.
const MOST_ERROR_CHARACTERS: usize = 500;

/// The template is not valid, or it raised an error of its own.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error(
    "the chat template failed: {0}; fix the messages, or give another template with \
     --chat-template FILE"
)]
pub struct Refusal(String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(shortened(&error.to_string(), MOST_ERROR_CHARACTERS))
    }
}

/// A compiled template that runs in this process, with no bounds.
pub struct Jinja {
    environment: Environment<'static>,
}

impl Jinja {
    pub fn compile(source: &str) -> Result<Self, Refusal> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", frozen_date);
        python::install(&mut environment);

        let source = without_generation_blocks(source);
        let source = with_python_concatenation(&source)?;
        environment.add_template_owned(NAME, source)?;
        Ok(Self { environment })
    }

    /// The variables that the template reads without setting them itself.
    pub fn variables_read(&self) -> Result<HashSet<String>, Refusal> {
        let template = self.environment.get_template(NAME)?;
        let with_attributes = false;
        Ok(template.undeclared_variables(with_attributes))
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Result<String, Refusal> {
        let template = self.environment.get_template(NAME)?;
        Ok(template.render(variables)?)
    }
}

/// `generation` blocks only mark the assistant's text for training, so each becomes `if true`.
fn without_generation_blocks(source: &str) -> String {
    let opening = crate::pattern!(r"(\{%[-+]?\s*)generation(\s*[-+]?%\})");
    let closing = crate::pattern!(r"(\{%[-+]?\s*)endgeneration(\s*[-+]?%\})");
    let source = opening.replace_all(source, "${1}if true$2");
    closing.replace_all(&source, "${1}endif$2").into()
}

fn raise_exception(message: String) -> Result<(), Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// `strftime` of Wednesday 1 January 2025, so that a prompt has the same tokens on any day.
fn frozen_date(format: &str) -> String {
    let directive = crate::pattern!(r"%-?.");
    let date = directive.replace_all(format, |found: &regex::Captures| {
        frozen_field(&found[0]).to_string()
    });
    date.into()
}

/// A directive that is not known stays as it is.
fn frozen_field(directive: &str) -> &str {
    match directive {
        "%Y" => "2025",
        "%y" => "25",
        "%m" | "%d" => "01",
        "%-m" | "%-d" => "1",
        "%e" => " 1",
        "%B" => "January",
        "%b" => "Jan",
        "%A" => "Wednesday",
        "%a" => "Wed",
        "%H" | "%M" | "%S" => "00",
        "%I" => "12",
        "%p" => "AM",
        "%F" => "2025-01-01",
        "%%" => "%",
        other => other,
    }
}
