//! How a template marks off the model's reasoning.

use super::{Template, empty_if_refused, marker_pattern, probes};
use crate::input::conversation::Conversation;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The texts that stand before and after a model's reasoning, such as `<think>` and `</think>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThinkingMarkers {
    pub opening: String,
    pub closing: String,
}

/// What a model wrote, on both sides of the end of its reasoning.
#[derive(Debug, PartialEq)]
pub struct Parted<'a> {
    pub reasoning: &'a str,
    /// `None` if it never finished reasoning.
    pub rest: Option<&'a str>,
}

impl<'a> Parted<'a> {
    pub fn of(written: &'a str, prompt: &str, known: &[ThinkingMarkers]) -> Self {
        if known
            .iter()
            .any(|markers| markers.is_open_after(prompt, written))
        {
            return Self {
                reasoning: written,
                rest: None,
            };
        }
        let mut splits = known
            .iter()
            .filter_map(|markers| written.split_once(&markers.closing));
        let (reasoning, rest) = splits.next().unwrap_or(("", written));
        Self {
            reasoning,
            rest: Some(rest),
        }
    }
}

impl ThinkingMarkers {
    /// What models write under templates that say nothing of reasoning.
    pub fn usual() -> Vec<Self> {
        vec![Self {
            opening: "<think>".into(),
            closing: "</think>".into(),
        }]
    }

    /// Whether the model is still reasoning once it has written `answer` after `prompt`.
    pub fn is_open_after(&self, prompt: &str, answer: &str) -> bool {
        match (answer.rfind(&self.opening), answer.rfind(&self.closing)) {
            (Some(opened), Some(closed)) => opened > closed,
            (Some(_), None) => true,
            (None, Some(_)) => false,
            (None, None) => prompt.trim_end().ends_with(&self.opening),
        }
    }

    /// The usual markers, followed by the template's own if it has others.
    pub(super) fn learn(template: &Template) -> Result<Vec<Self>> {
        let question = Conversation::of([probes::question()]);
        let prompt = empty_if_refused(template.prompt(&question))?;
        let answered = empty_if_refused(template.render(&probes::thinking()))?;
        let called = empty_if_refused(template.render(&probes::calling(probes::THOUGHT)))?;
        let learned = Self::around_thought(&answered, &prompt)
            .or_else(|| Self::around_thought(&called, &prompt))
            .or_else(|| Self::opened_by(&prompt, &answered));

        let mut known = Self::usual();
        if let Some(learned) = learned
            && !known.contains(&learned)
        {
            known.push(learned);
        }
        Ok(known)
    }

    /// The markers on both sides of a probe's thought, if the template shows it.
    fn around_thought(rendered: &str, prompt: &str) -> Option<Self> {
        let (before, after) = rendered.split_once(probes::THOUGHT)?;
        Some(Self {
            opening: opening_of_thought(before, after, prompt)?.into(),
            closing: closing_of_thought(after)?.into(),
        })
    }

    /// The markers of a tag that ends the prompt, and that a finished answer lacks.
    fn opened_by(prompt: &str, answered: &str) -> Option<Self> {
        let last_tag = crate::pattern!(r"<([\w:]+)>\s*$").captures(prompt)?;
        let name = &last_tag[1];
        let opening = format!("<{name}>");
        if answered.contains(&opening) {
            return None;
        }
        Some(Self {
            opening,
            closing: format!("</{name}>"),
        })
    }
}

/// What announces a thought, given the text on both sides of one and the prompt that led to it.
fn opening_of_thought<'a>(before: &'a str, after: &str, prompt: &'a str) -> Option<&'a str> {
    let written_by_model = before.strip_prefix(prompt);
    let only_in_prompt = prompt.strip_prefix(before);
    let difference = written_by_model.or(only_in_prompt).unwrap_or("").trim();
    if !difference.is_empty() {
        return Some(difference);
    }
    // The last marker alone may stand before an answer as well. So this is the shortest ending
    // that starts at a marker and does not come again.
    marker_pattern()
        .find_iter(before)
        .map(|marker| before[marker.start()..].trim())
        .filter(|ending| !after.contains(ending))
        .last()
}

/// What ends a thought, given the text after one: the marker or else the word that comes first.
fn closing_of_thought(after: &str) -> Option<&str> {
    let after = after.trim_start();
    let first = match marker_pattern().find(after) {
        Some(marker) if marker.start() == 0 => marker.as_str(),
        _ => after.split_whitespace().next()?,
    };
    // The answer may follow with no space before it.
    let closing = first.split(probes::ANSWER).next()?;
    (!closing.is_empty()).then_some(closing)
}
