//! Learns a template's dialect one trait after another, by rendering probes in each spelling.

use super::ids::IdRule;
use super::{CallForm, Dialect};
use crate::input::conversation::{Conversation, Message};
use crate::input::template::{Template, empty_if_refused, probes};
use anyhow::Result;

/// Where the assistant's turn stands among a probe's messages.
const ANSWER_INDEX: usize = 1;

impl Dialect {
    /// The spelling in which this template shows the most of a conversation.
    pub fn learn(template: &Template) -> Result<Self> {
        let mut dialect = Self {
            always_has_reasoning: always_has_reasoning(template)?,
            ..Self::default()
        };
        if template.mentions("tool_calls") {
            dialect.calls = call_form(template, &dialect)?;
        }
        dialect.reasoning_key = reasoning_key(template, &dialect)?;
        dialect.has_one_text_before_calls = has_one_text_before_calls(template, &dialect)?;
        dialect.knows_developer = knows_developer(template)?;
        Ok(dialect)
    }

    /// What the template makes of a made-up conversation in this dialect; empty if it refuses.
    fn probe(&self, template: &Template, conversation: &Conversation) -> Result<String> {
        empty_if_refused(template.render_in(self, conversation))
    }

    fn is_accepted(&self, template: &Template, conversation: &Conversation) -> Result<bool> {
        Ok(!self.probe(template, conversation)?.is_empty())
    }
}

/// Whether the template refuses a plain answer, but takes one whose reasoning is an empty text.
fn always_has_reasoning(template: &Template) -> Result<bool> {
    let answered = Conversation::of([probes::question(), Message::assistant(probes::ANSWER)]);
    if Dialect::default().is_accepted(template, &answered)? {
        return Ok(false);
    }
    let dialect = Dialect {
        always_has_reasoning: true,
        ..Dialect::default()
    };
    dialect.is_accepted(template, &answered)
}

/// How much of a call comes out in a rendering.
enum CallOutcome {
    Lost,
    /// Only its name, or its arguments in a spelling that no model would write.
    Flawed,
    Whole,
}

/// The most usual form in which a call comes out whole, or else in which it comes out at all.
fn call_form(template: &Template, known: &Dialect) -> Result<CallForm> {
    let mut first_flawed = None;
    for form in all_call_forms() {
        let dialect = Dialect {
            calls: form,
            ..known.clone()
        };
        match try_call(template, &dialect)? {
            CallOutcome::Whole => return Ok(form),
            CallOutcome::Flawed if first_flawed.is_none() => first_flawed = Some(form),
            CallOutcome::Flawed | CallOutcome::Lost => {}
        }
    }
    Ok(first_flawed.unwrap_or_default())
}

/// Every form, from the most usual on.
fn all_call_forms() -> Vec<CallForm> {
    let mut forms = Vec::new();
    for is_flat in [false, true] {
        for content_as_none in [false, true] {
            for arguments_as_text in [false, true] {
                for ids in [IdRule::AsGiven, IdRule::Required, IdRule::Short] {
                    forms.push(CallForm {
                        arguments_as_text,
                        content_as_none,
                        is_flat,
                        ids,
                    });
                }
            }
        }
    }
    forms
}

/// Renders a call and its reply in this dialect.
fn try_call(template: &Template, dialect: &Dialect) -> Result<CallOutcome> {
    let mut conversation = probes::calling("");
    conversation.messages.push(Message::new("tool", "Done"));
    let rendered = dialect.probe(template, &conversation)?;
    // The id that was made up for the call is a short one, but this rule lets any other through.
    if dialect.calls.ids == IdRule::Required {
        let call = &mut conversation.messages[ANSWER_INDEX].tool_calls[0];
        call.id = Some("call_of_another_length".into());
        if !dialect.is_accepted(template, &conversation)? {
            return Ok(CallOutcome::Lost);
        }
    }

    let has_name = rendered.contains(probes::CALL_NAME);
    let has_arguments = rendered.contains(probes::ARGUMENT_VALUE);
    if has_arguments && !has_garbled_arguments(&rendered) {
        Ok(CallOutcome::Whole)
    } else if has_arguments || has_name {
        Ok(CallOutcome::Flawed)
    } else {
        Ok(CallOutcome::Lost)
    }
}

fn has_garbled_arguments(rendered: &str) -> bool {
    let key = probes::ARGUMENT_KEY;
    let as_python_dictionary = format!("{{'{key}'");
    let as_json_inside_json = format!(r#"\"{key}"#);
    rendered.contains(&as_python_dictionary) || rendered.contains(&as_json_inside_json)
}

/// The most usual key under which reasoning comes out.
fn reasoning_key(template: &Template, known: &Dialect) -> Result<&'static str> {
    for key in Message::REASONING_KEYS {
        let dialect = Dialect {
            reasoning_key: key,
            ..known.clone()
        };
        if template.mentions(key) && shows_reasoning(template, &dialect)? {
            return Ok(key);
        }
    }
    Ok(known.reasoning_key)
}

/// Some templates show reasoning only before an answer, and some only before a call.
fn shows_reasoning(template: &Template, dialect: &Dialect) -> Result<bool> {
    for conversation in [probes::thinking(), probes::calling(probes::THOUGHT)] {
        let rendered = dialect.probe(template, &conversation)?;
        if rendered.contains(probes::THOUGHT) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the template takes reasoning before a call, but refuses it together with content.
fn has_one_text_before_calls(template: &Template, known: &Dialect) -> Result<bool> {
    let with_one = probes::calling(probes::THOUGHT);
    let mut with_both = with_one.clone();
    with_both.messages[ANSWER_INDEX].content = probes::ANSWER.into();
    if known.is_accepted(template, &with_both)? {
        return Ok(false);
    }
    known.is_accepted(template, &with_one)
}

/// Whether the template shows a developer's message. A template that prints any role does so
/// without knowing this one, so it must name the role too.
fn knows_developer(template: &Template) -> Result<bool> {
    let names_role = template.mentions("'developer'") || template.mentions("\"developer\"");
    if !names_role {
        return Ok(false);
    }
    let rule = "ProbeRule";
    let conversation = Conversation::of([Message::new("developer", rule), probes::question()]);
    let dialect = Dialect {
        knows_developer: true,
        ..Dialect::default()
    };
    let rendered = dialect.probe(template, &conversation)?;
    Ok(rendered.contains(rule))
}
