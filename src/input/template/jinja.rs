//! Jinja, set up as transformers has it, with the date frozen.

use super::python;
use minijinja::machinery::{Token, tokenize};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value};
use std::collections::HashSet;

const NAME: &str = "chat";

/// The template is not valid, or it raised an error of its own.
#[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error(
    "the chat template failed: {0}; fix the messages, or give another template with --chat-template FILE"
)]
pub struct Refusal(String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(crate::wording::shortened(&error.to_string(), 500))
    }
}

pub struct Jinja(Environment<'static>);

impl Jinja {
    pub fn compile(source: &str) -> Result<Self, Refusal> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", frozen_date);
        python::install(&mut environment);
        let source = without_generation_blocks(source);
        environment.add_template_owned(NAME, with_python_concatenation(&source)?)?;
        Ok(Self(environment))
    }

    pub fn variables_read(&self) -> Result<HashSet<String>, Refusal> {
        Ok(self.0.get_template(NAME)?.undeclared_variables(false))
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Result<String, Refusal> {
        Ok(self.0.get_template(NAME)?.render(variables)?)
    }
}

/// `generation` blocks only mark the assistant's text for training.
fn without_generation_blocks(source: &str) -> String {
    let opening = crate::pattern!(r"(\{%[-+]?\s*)generation(\s*[-+]?%\})");
    let closing = crate::pattern!(r"(\{%[-+]?\s*)endgeneration(\s*[-+]?%\})");
    let source = opening.replace_all(source, "${1}if true$2");
    closing.replace_all(&source, "${1}endif$2").into()
}

/// minijinja has no hook for `~`, so both operands are put through a filter that spells lists and
/// dictionaries as Python does.
fn with_python_concatenation(source: &str) -> Result<String, Error> {
    let tokens = tokenize(source, false, Default::default(), Default::default());
    let (tokens, spans): (Vec<_>, Vec<_>) = tokens.collect::<Result<_, _>>()?;
    let mut operand_ends = std::collections::BTreeSet::new();
    for (index, token) in tokens.iter().enumerate() {
        if matches!(token, Token::Tilde) {
            let last_on_right = index + operand_length(&tokens[index + 1..]);
            operand_ends.insert(spans[index - 1].end_offset as usize);
            operand_ends.insert(spans[last_on_right].end_offset as usize);
        }
    }
    let mut rewritten = String::new();
    let mut copied = 0;
    for end in operand_ends {
        rewritten += &source[copied..end];
        rewritten += "|";
        rewritten += python::SPELL_CONTAINERS;
        copied = end;
    }
    Ok(rewritten + &source[copied..])
}

/// How many tokens the operand at the start takes, with its attributes, calls, subscripts and filters.
fn operand_length(tokens: &[Token]) -> usize {
    let mut depth = 0usize;
    let mut wants_value = true;
    for (length, token) in tokens.iter().enumerate() {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => {
                depth -= 1;
                wants_value = false;
            }
            _ if depth > 0 => {}
            Token::Dot | Token::Pipe => wants_value = true,
            Token::Minus if wants_value => {}
            // Strings that follow one another are one.
            Token::Str(_) | Token::String(_) => wants_value = false,
            _ if wants_value => wants_value = false,
            _ => return length,
        }
    }
    tokens.len()
}

/// Always Wednesday 1 January 2025, so that a prompt has the same tokens on any day.
fn frozen_date(format: &str) -> String {
    let fields = crate::pattern!(r"%-?.").replace_all(format, |field: &regex::Captures| {
        match &field[0] {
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
        .to_string()
    });
    fields.into()
}
