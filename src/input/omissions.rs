//! Which of a conversation's texts a chat template leaves out.
//!
//! Every text gets numbered marks near both of its ends, and the marks are looked for in one rendering.

use super::conversation::{Call, Conversation, Message};
use super::template::{Template, unless_refused};
use anyhow::Result;
use serde_json::Value;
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

/// `render` is the way in which the conversation will be rendered.
pub fn find(
    template: &Template,
    conversation: &Conversation,
    render: fn(&Template, &Conversation) -> Result<String>,
) -> Result<BTreeSet<Omission>> {
    let mut marks = Marks::default();
    let mut marked = conversation.clone();
    for message in &mut marked.messages {
        marks.add_to_message(message);
    }
    for tool in marked.tools.iter_mut().flatten() {
        if let Some(Value::String(name)) = tool.pointer_mut("/function/name") {
            *name += &marks.next(Omission::Tools);
        }
    }
    let mut omissions = unread_keys(template, conversation);
    if let Some(rendered) = unless_refused(render(template, &marked))? {
        omissions.extend(marks.missing_from(&rendered));
    }
    Ok(omissions)
}

fn unread_keys(template: &Template, conversation: &Conversation) -> BTreeSet<Omission> {
    let fields = conversation
        .messages
        .iter()
        .flat_map(|message| &message.other);
    fields
        .filter(|(key, value)| super::data::holds_text(key, value) && !template.mentions(key))
        .map(|(key, _)| Omission::Key(key.clone()))
        .collect()
}

/// What each mark stands in, by its number.
#[derive(Default)]
struct Marks(Vec<Omission>);

impl Marks {
    /// Letters and digits, which no escaping changes.
    fn next(&mut self, within: Omission) -> String {
        self.0.push(within);
        format!("zq7x{}x", self.0.len() - 1)
    }

    fn add_to_message(&mut self, message: &mut Message) {
        self.add_to_text(
            &mut message.content,
            Omission::Content(message.role.clone()),
        );
        self.add_to_text(&mut message.reasoning, Omission::Reasoning);
        for call in &mut message.tool_calls {
            self.add_to_call(call);
        }
    }

    /// Inside the first and last words, since templates trim texts and cut them at tags.
    fn add_to_text(&mut self, text: &mut String, within: Omission) {
        let tags_and_words = crate::pattern!(r"<[^<>\s]*>|\w+|\S").find_iter(text);
        let words: Vec<_> = tags_and_words
            .filter(|found| !found.as_str().starts_with('<'))
            .collect();
        let Some((first, last)) = words.first().zip(words.last()) else {
            return;
        };
        let places = BTreeSet::from([first.end(), last.start().max(first.end())]);
        for place in places.into_iter().rev() {
            text.insert_str(place, &self.next(within.clone()));
        }
    }

    fn add_to_call(&mut self, call: &mut Call) {
        let mark = self.next(Omission::Call);
        match call
            .arguments
            .as_object_mut()
            .filter(|arguments| !arguments.is_empty())
        {
            Some(arguments) => {
                arguments.insert(mark.clone(), mark.into());
                call.arguments_as_written = None;
            }
            None => {
                call.name += &mark;
                // Some templates name the tool only inside the call's id.
                call.arguments = serde_json::json!({ &mark: mark });
                call.arguments_as_written = None;
            }
        }
    }

    fn missing_from(self, rendered: &str) -> impl Iterator<Item = Omission> {
        let marks = crate::pattern!(r"(?i)zq7x(\d+)x").captures_iter(rendered);
        let found: HashSet<usize> = marks.filter_map(|mark| mark[1].parse().ok()).collect();
        self.0
            .into_iter()
            .enumerate()
            .filter(move |(number, _)| !found.contains(number))
            .map(|(_, within)| within)
    }
}

/// Counts omissions over many conversations or prompts.
#[derive(Default)]
pub struct Tally(BTreeMap<Omission, Occurrences>);

struct Occurrences {
    count: usize,
    first_place: String,
}

impl Tally {
    pub fn add(&mut self, omissions: BTreeSet<Omission>, place: &str) {
        for omission in omissions {
            let seen = self.0.entry(omission).or_insert(Occurrences {
                count: 0,
                first_place: place.into(),
            });
            seen.count += 1;
        }
    }

    /// `units` is a plural, such as "conversations".
    pub fn warnings(&self, total: usize, units: &str) -> Vec<String> {
        let warning = |(omission, seen): (&Omission, &Occurrences)| {
            format!(
                "in {} of {total} {units}, {omission} is missing from what the chat template rendered, so the model never saw it (first in {})",
                seen.count, seen.first_place
            )
        };
        self.0.iter().map(warning).collect()
    }
}
