//! Prompt sets: JSONL, a JSON array, or one prompt a line.

use super::json_lines::{self, label};
use crate::disk::text;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;
const MAX_PROMPTS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub id: String,
    pub category: Option<String>,
    pub text: String,
}

pub fn embedded() -> Result<Vec<Prompt>> {
    parse(include_str!("../../corpora/prompts.jsonl"), true)
}

pub fn read(path: &Path) -> Result<Vec<Prompt>> {
    let text = text::read(path, MAX_BYTES)?;
    let opens_with_json = text.lines().map(str::trim).find(|line| !line.is_empty()).is_some_and(|line| {
        line == "[" || line.starts_with("{\"") || line.starts_with("[\"") || line.starts_with("[{")
    });
    parse(&text, opens_with_json || json_lines::has_json_extension(path, &["json", "jsonl", "ndjson"]))
        .with_context(|| path.display().to_string())
}

pub fn parse(text: &str, is_json: bool) -> Result<Vec<Prompt>> {
    let items = if is_json {
        json_lines::parse(text)?
    } else {
        text.lines()
            .filter(|line| !line.trim().is_empty())
            .take(MAX_PROMPTS + 1)
            .map(|line| (String::new(), Value::from(line)))
            .collect()
    };
    ensure!(!items.is_empty(), "it holds no prompts; write one a line, or JSONL with a `prompt` key");
    ensure!(
        items.len() <= MAX_PROMPTS,
        "it holds more than the limit of {MAX_PROMPTS} prompts; use a part of it"
    );
    (1..)
        .zip(items)
        .map(|(number, (place, item))| {
            let text = item
                .as_str()
                .or(item["prompt"].as_str())
                .or(item["text"].as_str())
                .filter(|text| !text.trim().is_empty());
            Ok(Prompt {
                id: label(&item["id"]).unwrap_or(format!("prompt-{number}")),
                category: label(&item["category"]),
                text: text.with_context(|| format!("{place}: there is no text under `prompt`"))?.into(),
            })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_forms_give_the_same_prompts() {
        let plain = parse("a\n\n# b", false).unwrap();
        assert_eq!(plain.iter().map(|prompt| prompt.text.as_str()).collect::<Vec<_>>(), ["a", "# b"]);
        assert_eq!(parse("// note\n{\"Prompt\": \"a\"}\n\n{\"text\": \"# b\"}", true).unwrap(), plain);
        assert_eq!(parse("[\"a\",\n{\"prompt\": \"# b\"}]", true).unwrap(), plain);
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["\"a\"\n\n{\"prompt\": ", "\"a\"\n#\n{\"question\": \"b\"}"] {
            assert!(parse(text, true).unwrap_err().to_string().starts_with("line 3: "));
        }
    }
}
