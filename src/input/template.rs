//! Chat templates: real Jinja, set up as Hugging Face transformers has it, with the date frozen.

use crate::llama::Vocab;
use crate::model::ModelFile;
use anyhow::{Context, Result, anyhow, ensure};
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::{Map, Value};
use std::collections::HashSet;

pub const MAX_BYTES: u64 = 1 << 20;
/// Bounds a template that loops without end; a long conversation takes a small part of it.
const MAX_STEPS: u64 = 20_000_000;

/// Jinja limits nested blocks and brackets, but recurses once for each operator of an expression.
const COMPILER_STACK_BYTES: usize = 1 << 30;

pub struct Template {
    environment: Environment<'static>,
    variables: Map<String, Value>,
    /// Of the variables that it reads.
    names: HashSet<String>,
}

impl Template {
    /// The model's own template, unless `replacement` is given. There is no fallback.
    pub fn of_model(
        model: &ModelFile,
        vocab: Vocab,
        replacement: Option<&str>,
        settings: &Map<String, Value>,
    ) -> Result<Self> {
        let source = replacement.or(model.metadata.text("tokenizer.chat_template")).with_context(|| {
            format!("{} has no chat template; give one with --chat-template FILE, or use prompts as they are with --raw", model.name())
        })?;
        let mut variables = settings.clone();
        for (name, token) in [("bos_token", vocab.bos()), ("eos_token", vocab.eos())] {
            variables.entry(name).or_insert(vocab.text(token.as_slice()).into());
        }
        Self::new(source, variables)
    }

    pub fn new(source: &str, variables: Map<String, Value>) -> Result<Self> {
        ensure!(
            source.len() as u64 <= MAX_BYTES,
            "the chat template is larger than the limit of 1 MiB; give another with --chat-template FILE"
        );
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(MAX_STEPS));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", frozen_date);
        environment.add_filter("tojson", python_json);
        // `generation` blocks only mark the assistant's text for training.
        let source =
            crate::pattern!(r"(\{%[-+]?\s*)generation(\s*[-+]?%\})").replace_all(source, "${1}if true$2");
        let source =
            crate::pattern!(r"(\{%[-+]?\s*)endgeneration(\s*[-+]?%\})").replace_all(&source, "${1}endif$2");
        let compile = || {
            environment.add_template_owned("chat", source.into_owned())?;
            environment.get_template("chat").map(|template| template.undeclared_variables(false))
        };
        let names = std::thread::scope(|scope| {
            let compiler =
                std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, compile)?;
            compiler.join().map_err(|_| anyhow!("the chat template cannot be compiled"))?.map_err(failure)
        })?;
        Ok(Self { environment, variables, names })
    }

    pub fn render(
        &self,
        messages: &[Value],
        tools: Option<&Value>,
        add_generation_prompt: bool,
    ) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        if let Some(tools) = tools {
            variables.insert("tools".into(), tools.clone());
        }
        self.environment.get_template("chat").and_then(|template| template.render(variables)).map_err(failure)
    }

    pub fn ask(&self, question: &str) -> Result<String> {
        self.render(&[message("user", question)], None, true)
    }

    /// Whether the template ever reads this variable.
    pub fn reads(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}

pub fn message(role: &str, content: &str) -> Value {
    serde_json::json!({ "role": role, "content": content })
}

fn failure(error: Error) -> anyhow::Error {
    anyhow!(
        "the chat template failed: {error}; fix the messages, or give another template with --chat-template FILE"
    )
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

/// Python's `json.dumps` as transformers calls it: spaces after separators, and no HTML escaping.
fn python_json(value: minijinja::Value, options: Kwargs) -> Result<String, Error> {
    struct Spaced;
    impl serde_json::ser::Formatter for Spaced {
        fn begin_array_value<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> std::io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }
        fn begin_object_key<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> std::io::Result<()> {
            self.begin_array_value(out, first)
        }
        fn begin_object_value<W: ?Sized + std::io::Write>(&mut self, out: &mut W) -> std::io::Result<()> {
            out.write_all(b": ")
        }
    }
    let invalid = |error: serde_json::Error| Error::new(ErrorKind::InvalidOperation, error.to_string());
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let is_compact =
        options.get::<Option<Vec<String>>>("separators")?.is_some_and(|separators| separators == [",", ":"]);
    let mut out = Vec::new();
    match options.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = " ".repeat(width.min(64));
            value.serialize(&mut serde_json::Serializer::with_formatter(
                &mut out,
                serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes()),
            ))
        }
        None if is_compact => serde_json::to_writer(&mut out, &value),
        None => value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaced)),
    }
    .map_err(invalid)?;
    Ok(String::from_utf8_lossy(&out).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_chain_of_operators_leaves_the_stack_whole() {
        let chain =
            |signs: u64| Template::new(&format!("{{{{ {}1 }}}}", "-".repeat(signs as usize)), Map::new());
        assert_eq!(chain(MAX_BYTES - 8).unwrap().ask("").unwrap(), "1");
        assert!(chain(MAX_BYTES).is_err());
    }
}
