//! From the items of a file to prompts.

use super::{MAX_PROMPTS, Prompt};
use crate::input::conversation::{Conversation, Message};
use crate::input::data::{Fields, Item, Leftovers, layouts};
use crate::wording::count;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The keys that may hold what is asked. The first that an item has decides how it is read.
const PROMPT_KEYS: [&str; 6] = [
    "prompt",
    "text",
    "instruction",
    "question",
    "query",
    "problem",
];

/// One prompt for each item. `file` names their file in warnings.
pub fn prompts_of(items: Vec<Item>, file: &str, warnings: &mut Vec<String>) -> Result<Vec<Prompt>> {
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
        let prompt = reader.read(item.value, number).context(item.place)?;
        prompts.push(prompt);
    }
    warnings.extend(reader.warnings(file));
    Ok(prompts)
}

/// Reads the items of one file, and keeps track of what it ignores in them.
#[derive(Default)]
struct PromptReader {
    leftovers: Leftovers,
    /// How many prompts came with their answer.
    answered: usize,
}

impl PromptReader {
    /// `number` is the item's place in its file, from 1.
    fn read(&mut self, item: Value, number: usize) -> Result<Prompt> {
        let mut fields = layouts::fields_of(item)?;
        let mut messages = take_messages(&mut fields)?;
        self.drop_answer(&mut messages);
        let conversation = layouts::with_system_and_tools(messages, &mut fields)?;
        let text = last_question_of(&conversation)?;
        let is_more_than_text = conversation != Conversation::of([Message::user(&text)]);

        let id = fields.take_label("id");
        let category = fields.take_label("category");
        self.leftovers.add(fields);
        Ok(Prompt {
            id: id.unwrap_or_else(|| format!("prompt-{number}")),
            category,
            text,
            context: is_more_than_text.then_some(conversation),
        })
    }

    /// Takes the assistant's messages off the end, since the model writes its own.
    fn drop_answer(&mut self, messages: &mut Vec<Message>) {
        let length_before = messages.len();
        while messages.last().is_some_and(Message::is_from_assistant) {
            messages.pop();
        }
        if messages.len() < length_before {
            self.answered += 1;
        }
    }

    fn warnings(&self, file: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        warnings.extend(self.leftovers.warning(file));
        if self.answered > 0 {
            let answered = count(self.answered, "prompt");
            warnings.push(format!(
                "{file}: the assistant's last message is ignored in {answered}, since the model \
                 writes its own"
            ));
        }
        warnings
    }
}

/// What an item asks, with any system message and tools. The model must have the next turn.
pub fn take_prompt(fields: &mut Fields) -> Result<Conversation> {
    let messages = take_messages(fields)?;
    ensure!(
        !messages.last().is_some_and(Message::is_from_assistant),
        "its last message is the assistant's; drop that, since the model writes its own"
    );
    let conversation = layouts::with_system_and_tools(messages, fields)?;
    last_question_of(&conversation)?;
    Ok(conversation)
}

/// The item's turns, followed by what it asks under a key of its own.
fn take_messages(fields: &mut Fields) -> Result<Vec<Message>> {
    let mut messages = layouts::take_turns(fields)?.unwrap_or_default();
    let asked = take_asked(fields)?.unwrap_or_default();
    // Some data sets repeat the question beside the messages.
    let is_repeated = asked.iter().all(|message| messages.contains(message));
    if !is_repeated {
        messages.extend(asked);
    }
    Ok(messages)
}

/// What the item asks outside its list of messages, if anything.
fn take_asked(fields: &mut Fields) -> Result<Option<Vec<Message>>> {
    let Some(key) = fields.first_of(&PROMPT_KEYS) else {
        return Ok(take_first_of_turns(fields));
    };
    let is_list = fields.get(key).is_some_and(Value::is_array);
    let is_bare_text = key == "text" || (key == "prompt" && !is_list);
    if !is_bare_text {
        return layouts::take_question(fields);
    }
    let text = fields.take_text(&[key])?;
    Ok(text.map(|text| vec![Message::user(text)]))
}

/// MT-Bench lists only the user's turns. Later ones need the model's answers, so a list that has
/// them stays among the fields, to be reported as ignored.
fn take_first_of_turns(fields: &mut Fields) -> Option<Vec<Message>> {
    let turns = fields.get("turns")?;
    let first = Message::user(turns[0].as_str()?);
    let is_only_turn = turns[1].is_null();
    if is_only_turn {
        fields.take(&["turns"]);
    }
    Some(vec![first])
}

/// The text of the user's last message, which may not be blank.
fn last_question_of(conversation: &Conversation) -> Result<String> {
    if let Some(last) = conversation.last_question() {
        let text = &conversation.messages[last].content;
        if !text.trim().is_empty() {
            return Ok(text.clone());
        }
    }
    bail!("there is no text under `prompt`, and no user's message under `messages`")
}
