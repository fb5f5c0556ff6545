//! Which of a conversation's texts a chat template leaves out.
//!
//! Every text gets numbered marks near both of its ends. The marked conversation is rendered once,
//! and each mark that is missing from the result stands for an omission.

use super::conversation::{Call, Conversation, Message};
use super::data::holds_text;
use super::template::{Template, unless_refused};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// A kind of text that did not reach the model, whole or in part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    /// The content of a message with this role.
    Content(String),
    Reasoning,
    Call,
    Tools,
    /// Text under a message's key that the template never names.
    Key(String),
}

impl std::fmt::Display for Omission {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Content(role) => write!(out, "the text of a message with the role `{role}`"),
            Self::Reasoning => write!(out, "reasoning"),
            Self::Call => write!(out, "a tool call"),
            Self::Tools => write!(out, "the list of tools"),
            Self::Key(key) => write!(out, "a message's `{key}`"),
        }
    }
}

/// What the template leaves out of a conversation.
///
/// `render` is the way in which it will be rendered: [`Template::render`] or [`Template::prompt`].
pub fn find(
    template: &Template,
    conversation: &Conversation,
    render: fn(&Template, &Conversation) -> Result<String>,
) -> Result<BTreeSet<Omission>> {
    let mut marks = Marks::default();
    let mut marked = conversation.clone();
    marks.add_to_conversation(&mut marked);

    let mut omissions = unread_keys(template, conversation);
    if let Some(rendered) = unless_refused(render(template, &marked))? {
        omissions.extend(marks.missing_from(&rendered));
    }
    Ok(omissions)
}

/// The messages' further keys that hold text, and that the template cannot know of.
fn unread_keys(template: &Template, conversation: &Conversation) -> BTreeSet<Omission> {
    let mut unread = BTreeSet::new();
    for message in &conversation.messages {
        for (key, value) in &message.other {
            if holds_text(key, value) && !template.mentions(key) {
                unread.insert(Omission::Key(key.clone()));
            }
        }
    }
    unread
}

/// The marks that were put into a conversation.
#[derive(Default)]
struct Marks {
    /// What it means if a mark is missing, by the mark's number.
    meanings: Vec<Omission>,
}

impl Marks {
    /// The text of a new mark. It is all letters and digits, which no escaping changes.
    fn issue(&mut self, if_missing: Omission) -> String {
        let number = self.meanings.len();
        self.meanings.push(if_missing);
        format!("zq7x{number}x")
    }

    fn add_to_conversation(&mut self, conversation: &mut Conversation) {
        for message in &mut conversation.messages {
            self.add_to_message(message);
        }
        for tool in conversation.tools.iter_mut().flatten() {
            if let Some(Value::String(name)) = tool.pointer_mut("/function/name") {
                *name += &self.issue(Omission::Tools);
            }
        }
    }

    fn add_to_message(&mut self, message: &mut Message) {
        let role = message.role.clone();
        self.add_to_text(&mut message.content, Omission::Content(role));
        self.add_to_text(&mut message.reasoning, Omission::Reasoning);
        for call in &mut message.tool_calls {
            self.add_to_call(call);
        }
    }

    /// Marks go after the first word and before the last, since templates trim texts and cut them
    /// at tags.
    fn add_to_text(&mut self, text: &mut String, if_missing: Omission) {
        let tag_or_word = crate::pattern!(r"<[^<>\s]*>|\w+|\S");
        let mut words = tag_or_word
            .find_iter(text)
            .filter(|found| !found.as_str().starts_with('<'));
        let Some(first_word) = words.next() else {
            return;
        };
        let after_first = first_word.end();
        // The later mark goes in first, so that the place of the earlier one still holds.
        if let Some(last_word) = words.last()
            && last_word.start() > after_first
        {
            text.insert_str(last_word.start(), &self.issue(if_missing.clone()));
        }
        text.insert_str(after_first, &self.issue(if_missing));
    }

    fn add_to_call(&mut self, call: &mut Call) {
        let mark = self.issue(Omission::Call);
        match &mut call.arguments {
            Value::Object(arguments) if !arguments.is_empty() => {
                arguments.insert(mark.clone(), mark.into());
            }
            _ => {
                call.name += &mark;
                // Some templates name the tool only inside the call's id.
                call.arguments = json!({ &mark: mark });
            }
        }
        call.arguments_as_written = None;
    }

    fn missing_from(self, rendered: &str) -> Vec<Omission> {
        let found: HashSet<usize> = crate::pattern!(r"(?i)zq7x(\d+)x")
            .captures_iter(rendered)
            .filter_map(|mark| mark[1].parse().ok())
            .collect();
        let mut missing = Vec::new();
        for (number, omission) in self.meanings.into_iter().enumerate() {
            if !found.contains(&number) {
                missing.push(omission);
            }
        }
        missing
    }
}

/// Counts omissions over many conversations or prompts.
#[derive(Default)]
pub struct OmissionCounts {
    occurrences: BTreeMap<Omission, Occurrences>,
}

struct Occurrences {
    count: usize,
    first_place: String,
}

impl OmissionCounts {
    /// Counts the omissions of one conversation or prompt. `place` names it in a warning.
    pub fn add(&mut self, omissions: BTreeSet<Omission>, place: &str) {
        for omission in omissions {
            let seen = self.occurrences.entry(omission).or_insert(Occurrences {
                count: 0,
                first_place: place.into(),
            });
            seen.count += 1;
        }
    }

    /// One warning for each kind of omission. `units` is a plural, such as "conversations".
    pub fn warnings(&self, total: usize, units: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for (omission, Occurrences { count, first_place }) in &self.occurrences {
            warnings.push(format!(
                "in {count} of {total} {units}, {omission} is missing from what the chat template \
                 rendered, so the model never saw it (first in {first_place})"
            ));
        }
        warnings
    }
}
