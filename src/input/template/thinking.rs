//! How a template marks off the model's reasoning.

use super::dialect::{PROBE_THOUGHT, calling_probe, thinking_probe};
use super::{Template, marker_pattern, unless_refused};
use crate::input::conversation::{Conversation, Message};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Reference files store these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThinkingMarkers {
    pub opening: String,
    pub closing: String,
}

impl ThinkingMarkers {
    /// What models write under templates that say nothing of reasoning.
    pub fn usual() -> Vec<Self> {
        vec![Self {
            opening: "<think>".into(),
            closing: "</think>".into(),
        }]
    }

    pub(super) fn learn(template: &Template) -> Result<Vec<Self>> {
        let question = Conversation::of([Message::user("Hello")]);
        let prompt = unless_refused(template.prompt(&question))?.unwrap_or_default();
        let mut learned = None;
        for conversation in [thinking_probe(), calling_probe(PROBE_THOUGHT)] {
            let rendered = unless_refused(template.render(&conversation))?.unwrap_or_default();
            learned = learned.or(Self::around_thought(&rendered, &prompt));
        }
        if learned.is_none() {
            let answered = unless_refused(template.render(&thinking_probe()))?.unwrap_or_default();
            learned = Self::opened_by(&prompt, &answered);
        }
        let mut known = Self::usual();
        known.extend(learned.filter(|learned| !known.contains(learned)));
        Ok(known)
    }

    fn around_thought(rendered: &str, prompt: &str) -> Option<Self> {
        let (before, after) = rendered.split_once(PROBE_THOUGHT)?;
        let opening = Self::opening_before(before, after, prompt)?;
        let after = after.trim_start();
        let closing = marker_pattern()
            .find(after)
            .filter(|found| found.start() == 0);
        let closing = closing
            .map(|found| found.as_str())
            .or(after.split_whitespace().next())?;
        let closing = closing
            .split(super::dialect::PROBE_ANSWER)
            .next()
            .filter(|text| !text.is_empty())?;
        Some(Self {
            opening: opening.into(),
            closing: closing.into(),
        })
    }

    /// What announces a thought, given the text on both sides of one.
    fn opening_before<'a>(before: &'a str, after: &str, prompt: &'a str) -> Option<&'a str> {
        let written_by_model = before.strip_prefix(prompt);
        let only_in_prompt = prompt.strip_prefix(before);
        let difference = written_by_model.or(only_in_prompt).map(str::trim);
        if let Some(opening) = difference.filter(|text| !text.is_empty()) {
            return Some(opening);
        }
        // The last marker alone may stand before an answer as well.
        let endings = marker_pattern()
            .find_iter(before)
            .map(|found| before[found.start()..].trim());
        endings.filter(|ending| !after.contains(ending)).last()
    }

    /// A tag that ends the prompt, and that a finished answer lacks.
    fn opened_by(prompt: &str, answered: &str) -> Option<Self> {
        let tag = crate::pattern!(r"<([\w:]+)>\s*$").captures(prompt)?;
        let opening = format!("<{}>", &tag[1]);
        (!answered.contains(&opening)).then(|| Self {
            opening,
            closing: format!("</{}>", &tag[1]),
        })
    }

    /// Whether the model is still reasoning once it has written `answer` after `prompt`.
    pub fn is_open_after(&self, prompt: &str, answer: &str) -> bool {
        match (answer.rfind(&self.opening), answer.rfind(&self.closing)) {
            (None, None) => prompt.trim_end().ends_with(&self.opening),
            (opened, closed) => opened > closed,
        }
    }
}
