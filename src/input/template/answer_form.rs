//! Where in a model's text its reasoning, its answer and its calls are.

use super::{CallShape, Template, ThinkingMarkers, empty_if_refused, marker_pattern, probes};
use crate::input::conversation::{Conversation, Message};
use crate::wording::common_start;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Reference files store it, so it may only gain fields with a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnswerForm {
    pub thinking: Vec<ThinkingMarkers>,
    /// A marker that the model writes just before its answer, such as a channel's.
    pub opening: Option<String>,
    /// The marker after the answer.
    pub closing: Option<String>,
    pub calls: CallShape,
}

/// For prompts that go through no template.
impl Default for AnswerForm {
    fn default() -> Self {
        Self {
            thinking: ThinkingMarkers::usual(),
            opening: None,
            closing: None,
            calls: CallShape::default(),
        }
    }
}

impl AnswerForm {
    pub fn learn(template: &Template) -> Result<Self> {
        let mut conversation = Conversation::of([probes::question()]);
        let prompt = empty_if_refused(template.prompt(&conversation))?;
        conversation
            .messages
            .push(Message::assistant(probes::ANSWER));
        let answered = empty_if_refused(template.render(&conversation))?;

        let written = &answered[common_start(&answered, &prompt).len()..];
        let (before, after) = written.split_once(probes::ANSWER).unwrap_or_default();
        let text_of = |marker: regex::Match| marker.as_str().to_string();
        Ok(Self {
            thinking: template.thinking_markers()?,
            opening: marker_pattern().find_iter(before).last().map(text_of),
            closing: marker_pattern().find(after).map(text_of),
            calls: CallShape::learn(template)?,
        })
    }

    /// The answer in what follows the reasoning, without the template's markers around it.
    pub fn answer_in<'a>(&self, mut text: &'a str) -> &'a str {
        if let Some((_, after)) = self
            .opening
            .as_ref()
            .and_then(|mark| text.rsplit_once(mark))
        {
            text = after;
        }
        if let Some((before, _)) = self.closing.as_ref().and_then(|mark| text.split_once(mark)) {
            text = before;
        }
        text.trim()
    }
}
