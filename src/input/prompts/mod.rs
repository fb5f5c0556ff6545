//! Prompt sets: JSONL, a JSON array, Parquet, or one prompt a line.

mod items;

pub use items::take_prompt;

use super::conversation::{Conversation, Message};
use super::data::{Item, JSON_EXTENSIONS, Place, TABLE_EXTENSIONS, has_extension, json, parquet};
use crate::disk::text;
use crate::wording::file_name;
use anyhow::{Context, Result};
use items::prompts_of;
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;
const MAX_PROMPTS: usize = 100_000;

/// Something that the model is asked, before any chat template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    /// As its file has it, or else made from its number, such as `prompt-3`.
    pub id: String,
    pub category: Option<String>,
    /// The user's last message.
    pub text: String,
    /// The whole conversation, if there is more to it than `text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Conversation>,
}

impl Prompt {
    /// What the model is to answer, with `text` as the user's last message.
    pub fn conversation(&self) -> Conversation {
        let mut conversation = self.context.clone().unwrap_or_default();
        match conversation.last_question() {
            Some(last) => conversation.messages[last].content = self.text.clone(),
            None => conversation.messages.push(Message::user(&self.text)),
        }
        conversation
    }
}

/// The prompts that are built into refract.
pub fn embedded() -> Result<Vec<Prompt>> {
    parse_json(include_str!("../../../corpora/prompts.jsonl"))
}

/// The prompts of a file. Whatever is ignored in it is told in `warnings`.
pub fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Prompt>> {
    let items = read_items(path, warnings)?;
    prompts_of(items, &file_name(path), warnings).with_context(|| path.display().to_string())
}

/// The prompts of a text that holds JSONL or a JSON array. It gives no warnings.
pub fn parse_json(text: &str) -> Result<Vec<Prompt>> {
    prompts_of(json::items(text)?, "", &mut Vec::new())
}

fn read_items(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Item>> {
    if parquet::is_parquet(path) {
        return Ok(parquet::items(path, MAX_BYTES)?.items);
    }
    let text = text::read(path, MAX_BYTES)?;
    if has_extension(path, JSON_EXTENSIONS) || opens_as_json(&text) {
        return json::items(&text).with_context(|| path.display().to_string());
    }
    if has_extension(path, TABLE_EXTENSIONS) {
        warnings.push(format!(
            "each line of {} is one prompt, a header and separators included; save a table as \
             JSONL or Parquet to use its columns",
            file_name(path)
        ));
    }
    Ok(lines_as_items(&text))
}

/// Whether a file whose name does not say what it holds is meant as JSON.
fn opens_as_json(text: &str) -> bool {
    let json_opening = crate::pattern!(r#"\A\s*(\{\s*"|\[\s*["{])"#);
    if json_opening.is_match(text) {
        return true;
    }
    // In a plain list, a line that starts with `#` is a prompt like any other. So it is taken for
    // a comment only if all the rest is valid JSON.
    json_opening.is_match(json::after_opening_comments(text)) && json::items(text).is_ok()
}

/// Each line that is not blank. It stops one past the limit, which is enough to refuse the file.
fn lines_as_items(text: &str) -> Vec<Item> {
    let line_break = crate::pattern!(r"\r\n?|\n");
    (1..)
        .zip(line_break.split(text))
        .filter(|(_, line)| !line.trim().is_empty())
        .take(MAX_PROMPTS + 1)
        .map(|(number, line)| Item {
            place: Place::Line(number),
            value: line.into(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_lines(text: &str) -> Vec<Prompt> {
        prompts_of(lines_as_items(text), "", &mut Vec::new()).unwrap()
    }

    #[test]
    fn all_forms_give_the_same_prompts() {
        let plain = parse_lines("a\n\n# b");
        let texts: Vec<&str> = plain.iter().map(|prompt| prompt.text.as_str()).collect();
        assert_eq!(texts, ["a", "# b"]);

        let other_line_breaks = "a\r# b\r\n";
        assert_eq!(parse_lines(other_line_breaks), plain);

        let as_lines = "// note\n{\"Prompt\": \"a\"}\n\n{\"text\": \"# b\"}";
        let as_list = "[\"a\",\n{\"prompt\": \"# b\"}]";
        let as_messages = "\"a\"\n{\"messages\": [{\"role\": \"user\", \"content\": \"# b\"}]}";
        for json in [as_lines, as_list, as_messages] {
            assert_eq!(parse_json(json).unwrap(), plain, "{json}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        let broken_off = "\"a\"\n\n{\"prompt\": ";
        let without_prompt = "\"a\"\n#\n{\"title\": \"b\"}";
        for json in [broken_off, without_prompt] {
            let error = parse_json(json).unwrap_err().to_string();
            assert!(error.starts_with("line 3"), "{error}");
        }
    }
}
