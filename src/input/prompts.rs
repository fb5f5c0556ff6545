//! Prompt sets: JSONL, a JSON array, Parquet, or one prompt a line.

use super::conversation::{Conversation, Message};
use super::data::{Fields, Item, Leftovers, has_extension, json, layouts, parquet};
use crate::disk::text;
use crate::wording::{count, file_name};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;
const MAX_PROMPTS: usize = 100_000;

/// Reference files store this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub id: String,
    pub category: Option<String>,
    /// The user's last message.
    pub text: String,
    /// The conversation that `text` stands in, where there is more to it.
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

pub fn embedded() -> Result<Vec<Prompt>> {
    parse(include_str!("../../corpora/prompts.jsonl"), true)
}

pub fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Prompt>> {
    let named = || path.display().to_string();
    let items = if parquet::is_parquet(path) {
        parquet::items(path, MAX_BYTES)?.0
    } else {
        let text = text::read(path, MAX_BYTES)?;
        let is_json = has_extension(path, &["json", "jsonl", "ndjson"]) || opens_as_json(&text);
        if !is_json && has_extension(path, &["csv", "tsv"]) {
            warnings.push(format!(
                "each line of {} is one prompt, a header and separators included; save a table as JSONL or Parquet to use its columns",
                file_name(path)
            ));
        }
        items_of(&text, is_json).with_context(named)?
    };
    from_items(items, &file_name(path), warnings).with_context(named)
}

pub fn parse(text: &str, is_json: bool) -> Result<Vec<Prompt>> {
    from_items(items_of(text, is_json)?, "", &mut Vec::new())
}

/// For a file whose name does not say what it holds.
fn opens_as_json(text: &str) -> bool {
    let opening = crate::pattern!(r#"\A\s*(\{\s*"|\[\s*["{])"#);
    // In a plain list, a line that starts with `#` is a prompt like any other.
    opening.is_match(text)
        || (opening.is_match(json::after_opening_comments(text)) && json::items(text).is_ok())
}

fn items_of(text: &str, is_json: bool) -> Result<Vec<Item>> {
    if is_json {
        return json::items(text);
    }
    let lines = (1..)
        .zip(crate::pattern!(r"\r\n?|\n").split(text))
        .filter(|(_, line)| !line.trim().is_empty());
    let items = lines.map(|(number, line)| Item {
        place: format!("line {number}"),
        value: line.into(),
    });
    Ok(items.take(MAX_PROMPTS + 1).collect())
}

fn from_items(items: Vec<Item>, file: &str, warnings: &mut Vec<String>) -> Result<Vec<Prompt>> {
    ensure!(
        !items.is_empty(),
        "it holds no prompts; write one a line, or JSONL with a `prompt` key"
    );
    ensure!(
        items.len() <= MAX_PROMPTS,
        "it holds more than the limit of {MAX_PROMPTS} prompts; use a part of it"
    );
    let mut reader = PromptReader::default();
    let mut prompts = Vec::new();
    for (number, item) in (1..).zip(items) {
        prompts.push(reader.read(item.value, number).context(item.place)?);
    }
    warnings.extend(reader.leftovers.warning(file));
    if reader.answered > 0 {
        let answered = count(reader.answered, "prompt");
        warnings.push(format!(
            "{file}: the assistant's last message is ignored in {answered}, since the model writes its own"
        ));
    }
    Ok(prompts)
}

#[derive(Default)]
struct PromptReader {
    leftovers: Leftovers,
    /// Prompts that came with their answer.
    answered: usize,
}

impl PromptReader {
    fn read(&mut self, item: serde_json::Value, number: usize) -> Result<Prompt> {
        let mut fields = layouts::fields_of(item)?;
        let mut messages = layouts::take_turns(&mut fields)?.unwrap_or_default();
        let asked = match fields.first_of(&[
            "prompt",
            "text",
            "instruction",
            "question",
            "query",
            "problem",
        ]) {
            Some("text") => fields
                .take_text(&["text"])?
                .map(|text| vec![Message::user(text)]),
            Some("prompt")
                if !fields
                    .get("prompt")
                    .is_some_and(serde_json::Value::is_array) =>
            {
                fields
                    .take_text(&["prompt"])?
                    .map(|text| vec![Message::user(text)])
            }
            Some(_) => layouts::take_question(&mut fields)?,
            None => take_first_of_turns(&mut fields),
        };
        let asked = asked.unwrap_or_default();
        // Some data sets repeat the question beside the messages.
        if !asked.iter().all(|message| messages.contains(message)) {
            messages.extend(asked);
        }
        self.answered += usize::from(messages.last().is_some_and(Message::is_assistants));
        while messages.pop_if(|last| last.is_assistants()).is_some() {}

        let conversation = layouts::with_system_and_tools(messages, &mut fields)?;
        let question = conversation
            .last_question()
            .map(|last| conversation.messages[last].content.clone());
        let text = question
            .filter(|text| !text.trim().is_empty())
            .context("there is no text under `prompt`, and no user's message under `messages`")?;
        let is_bare = conversation == Conversation::of([Message::user(&text)]);
        let prompt = Prompt {
            id: fields
                .take_label("id")
                .unwrap_or(format!("prompt-{number}")),
            category: fields.take_label("category"),
            text,
            context: Some(conversation).filter(|_| !is_bare),
        };
        self.leftovers.add(fields);
        Ok(prompt)
    }
}

/// MT-Bench lists only the user's turns. Later ones need the model's answers, so they stay, as ignored.
fn take_first_of_turns(fields: &mut Fields) -> Option<Vec<Message>> {
    let turns = fields.get("turns")?;
    let first = Message::user(turns[0].as_str()?);
    if turns[1].is_null() {
        fields.take(&["turns"]);
    }
    Some(vec![first])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_forms_give_the_same_prompts() {
        let plain = parse("a\n\n# b", false).unwrap();
        assert_eq!(
            plain
                .iter()
                .map(|prompt| prompt.text.as_str())
                .collect::<Vec<_>>(),
            ["a", "# b"]
        );
        assert_eq!(parse("a\r# b\r\n", false).unwrap(), plain);
        assert_eq!(
            parse("// note\n{\"Prompt\": \"a\"}\n\n{\"text\": \"# b\"}", true).unwrap(),
            plain
        );
        assert_eq!(
            parse("[\"a\",\n{\"prompt\": \"# b\"}]", true).unwrap(),
            plain
        );
        let as_messages = "\"a\"\n{\"messages\": [{\"role\": \"user\", \"content\": \"# b\"}]}";
        assert_eq!(parse(as_messages, true).unwrap(), plain);
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["\"a\"\n\n{\"prompt\": ", "\"a\"\n#\n{\"title\": \"b\"}"] {
            assert!(
                parse(text, true)
                    .unwrap_err()
                    .to_string()
                    .starts_with("line 3")
            );
        }
    }
}
