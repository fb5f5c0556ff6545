//! Templates differ in how they want a message spelled. Each one's way is learned by trying.

use super::python::JsonStyle;
use super::{Template, unless_refused};
use crate::input::conversation::{Call, Conversation, Message};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::collections::{HashMap, VecDeque};

/// Mistral's templates take no other length of id.
const ID_LENGTH: usize = 9;
pub(super) const PROBE_THOUGHT: &str = "ProbeThought";
pub(super) const PROBE_ANSWER: &str = "ProbeAnswer";

#[derive(Clone, Debug)]
pub struct Dialect {
    /// Otherwise `developer` becomes `system`.
    knows_developer: bool,
    reasoning_key: &'static str,
    /// Whether every answer must have that key, if only with an empty text.
    always_has_reasoning: bool,
    calls: CallForm,
    /// Whether a turn with calls may have reasoning or content, but not both.
    has_one_text_before_calls: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct CallForm {
    /// As JSON text, and not as an object.
    arguments_as_text: bool,
    /// Whether a turn with calls and no text has none for its content, and not an empty text.
    content_as_none: bool,
    /// Whether the name and arguments stand in the call itself, and not under `function`.
    is_flat: bool,
    ids: Ids,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Ids {
    #[default]
    AsGiven,
    /// Every call and reply needs one.
    Required,
    /// Every call and reply needs one of nine letters and digits.
    Short,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            knows_developer: false,
            reasoning_key: Message::REASONING_KEYS[0],
            always_has_reasoning: false,
            calls: CallForm::default(),
            has_one_text_before_calls: false,
        }
    }
}

impl Dialect {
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

    /// The messages as the template is given them.
    pub fn spell(&self, messages: &[Message]) -> Vec<Value> {
        let mut ids = IdBook {
            rule: self.calls.ids,
            ..IdBook::default()
        };
        messages
            .iter()
            .map(|message| self.spell_message(message, &mut ids).into())
            .collect()
    }

    fn spell_message(&self, message: &Message, ids: &mut IdBook) -> Map<String, Value> {
        let role = if message.role == "developer" && !self.knows_developer {
            "system"
        } else {
            &message.role
        };
        let mut spelled = Map::new();
        spelled.insert("role".into(), role.into());
        spelled.insert("content".into(), self.spell_content(message).into());
        if !message.reasoning.is_empty() || (self.always_has_reasoning && message.is_assistants()) {
            spelled.insert(self.reasoning_key.into(), message.reasoning.as_str().into());
        }
        if !message.tool_calls.is_empty() {
            let calls = message
                .tool_calls
                .iter()
                .map(|call| self.spell_call(call, ids));
            spelled.insert("tool_calls".into(), calls.collect());
        }
        spelled.extend(message.other.clone());
        if role == "tool"
            && let Some(id) =
                ids.for_reply(message.other.get("tool_call_id").and_then(Value::as_str))
        {
            spelled.insert("tool_call_id".into(), id.into());
        }
        spelled
    }

    fn spell_content<'a>(&self, message: &'a Message) -> Option<&'a str> {
        if message.tool_calls.is_empty() {
            return Some(&message.content);
        }
        // Where only one text fits, llama.cpp keeps the reasoning too.
        let is_displaced = self.has_one_text_before_calls && !message.reasoning.is_empty();
        if message.content.is_empty() || is_displaced {
            return if self.calls.content_as_none {
                None
            } else {
                Some("")
            };
        }
        Some(&message.content)
    }

    fn spell_call(&self, call: &Call, ids: &mut IdBook) -> Map<String, Value> {
        let arguments = match &call.arguments_as_written {
            _ if !self.calls.arguments_as_text => call.arguments.clone(),
            Some(text) => text.as_str().into(),
            None => JsonStyle::default()
                .dump(&minijinja::Value::from_serialize(&call.arguments), 0)
                .into(),
        };
        let mut spelled = Map::new();
        if let Some(id) = ids.for_call(call.id.as_deref()) {
            spelled.insert("id".into(), id.into());
        }
        if self.calls.is_flat {
            spelled.insert("name".into(), call.name.as_str().into());
            spelled.insert("arguments".into(), arguments);
        } else {
            spelled.insert("type".into(), "function".into());
            spelled.insert(
                "function".into(),
                json!({ "name": call.name, "arguments": arguments }),
            );
        }
        spelled
    }

    /// What the template makes of a made-up conversation in this dialect; empty if it refuses.
    fn probe(&self, template: &Template, conversation: &Conversation) -> Result<String> {
        let rendering = template.render_in(self, conversation, false, &Map::new());
        Ok(unless_refused(rendering)?.unwrap_or_default())
    }
}

/// Gives calls the ids that a template demands, and each reply the id of its call.
#[derive(Default)]
struct IdBook {
    rule: Ids,
    renamed: HashMap<String, String>,
    unanswered: VecDeque<String>,
    calls: usize,
}

impl IdBook {
    fn for_call(&mut self, given: Option<&str>) -> Option<String> {
        self.calls += 1;
        let id = match given {
            _ if self.rule == Ids::AsGiven => return given.map(Into::into),
            Some(id) if self.rule == Ids::Required || id.len() == ID_LENGTH => id.to_string(),
            _ => format!("call{:05}", self.calls),
        };
        self.renamed
            .extend(given.map(|given| (given.into(), id.clone())));
        self.unanswered.push_back(id.clone());
        Some(id)
    }

    /// `None` leaves the reply as it is.
    fn for_reply(&mut self, given: Option<&str>) -> Option<String> {
        let oldest = self.unanswered.pop_front();
        given
            .and_then(|given| self.renamed.get(given).cloned())
            .or(oldest)
    }
}

/// A question, and an answer that calls a tool.
pub(super) fn calling_probe(reasoning: &str) -> Conversation {
    let call = Call::new("probe_call", json!({ "probe_key": "probe_value" }));
    let parameters = json!({ "type": "object", "properties": { "key": { "type": "string", "description": "A key." } }, "required": ["key"] });
    let function =
        json!({ "name": "probe_tool", "description": "A tool.", "parameters": parameters });
    let turn = Message {
        reasoning: reasoning.into(),
        tool_calls: vec![call],
        ..Message::assistant("")
    };
    Conversation {
        messages: vec![Message::user("Hello"), turn],
        tools: Some(vec![json!({ "type": "function", "function": function })]),
    }
}

/// A question, and an answer with reasoning.
pub(super) fn thinking_probe() -> Conversation {
    let turn = Message {
        reasoning: PROBE_THOUGHT.into(),
        ..Message::assistant(PROBE_ANSWER)
    };
    Conversation::of([Message::user("Hello"), turn])
}

/// The most usual form in which a call comes out whole, with its arguments as a model would write them.
fn call_form(template: &Template, known: &Dialect) -> Result<CallForm> {
    let mut without_ids = calling_probe("");
    without_ids.messages.push(Message::new("tool", "Done"));
    let mut with_long_ids = without_ids.clone();
    with_long_ids.messages[1].tool_calls[0].id = Some("call_of_another_length".into());
    let mut nearest = None;
    for form in CallForm::all() {
        let dialect = Dialect {
            calls: form,
            ..known.clone()
        };
        let rendered = dialect.probe(template, &without_ids)?;
        let takes_long_ids =
            form.ids != Ids::Required || !dialect.probe(template, &with_long_ids)?.is_empty();
        if !takes_long_ids || !(rendered.contains("probe_value") || rendered.contains("probe_call"))
        {
            continue;
        }
        let is_garbled = rendered.contains("{'probe_key'") || rendered.contains(r#"\"probe_key"#);
        if rendered.contains("probe_value") && !is_garbled {
            return Ok(form);
        }
        nearest.get_or_insert(form);
    }
    Ok(nearest.unwrap_or_default())
}

impl CallForm {
    /// From the most usual on.
    fn all() -> Vec<Self> {
        let mut forms = Vec::new();
        for is_flat in [false, true] {
            for content_as_none in [false, true] {
                for arguments_as_text in [false, true] {
                    for ids in [Ids::AsGiven, Ids::Required, Ids::Short] {
                        forms.push(Self {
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
}

/// Some templates show reasoning only before an answer, and some only before a call.
fn reasoning_key(template: &Template, known: &Dialect) -> Result<&'static str> {
    for key in Message::REASONING_KEYS
        .into_iter()
        .filter(|key| template.mentions(key))
    {
        let dialect = Dialect {
            reasoning_key: key,
            ..known.clone()
        };
        for conversation in [thinking_probe(), calling_probe(PROBE_THOUGHT)] {
            if dialect
                .probe(template, &conversation)?
                .contains(PROBE_THOUGHT)
            {
                return Ok(key);
            }
        }
    }
    Ok(known.reasoning_key)
}

fn always_has_reasoning(template: &Template) -> Result<bool> {
    let answered = Conversation::of([Message::user("Hello"), Message::assistant(PROBE_ANSWER)]);
    if !Dialect::default().probe(template, &answered)?.is_empty() {
        return Ok(false);
    }
    let dialect = Dialect {
        always_has_reasoning: true,
        ..Dialect::default()
    };
    Ok(!dialect.probe(template, &answered)?.is_empty())
}

fn has_one_text_before_calls(template: &Template, known: &Dialect) -> Result<bool> {
    let with_one = calling_probe(PROBE_THOUGHT);
    let mut with_both = with_one.clone();
    with_both.messages[1].content = PROBE_ANSWER.into();
    let refuses_both = known.probe(template, &with_both)?.is_empty();
    Ok(refuses_both && !known.probe(template, &with_one)?.is_empty())
}

/// A template that prints any role does not know this one, so it must name it too.
fn knows_developer(template: &Template) -> Result<bool> {
    if !template.mentions("'developer'") && !template.mentions("\"developer\"") {
        return Ok(false);
    }
    let conversation = Conversation::of([
        Message::new("developer", "ProbeRule"),
        Message::user("Hello"),
    ]);
    let dialect = Dialect {
        knows_developer: true,
        ..Dialect::default()
    };
    Ok(dialect
        .probe(template, &conversation)?
        .contains("ProbeRule"))
}
