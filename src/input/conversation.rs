//! Conversations in OpenAI's and ShareGPT's layouts, and where the assistant speaks once they are rendered.

use super::Part;
use super::json_lines::lower_case_keys;
use super::template::{Template, message};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::ops::Range;

/// A private-use character that stands in for a turn, to find where the template puts it.
const MARK: &str = "\u{f8f0}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub messages: Vec<Value>,
    pub tools: Option<Value>,
}

pub struct Rendered {
    pub text: String,
    /// Byte ranges of what the assistant wrote. A later span overrides an earlier one.
    pub spans: Vec<(Range<usize>, Part)>,
}

impl Conversation {
    /// `None` if the item is no conversation.
    pub fn from_json(item: &Value) -> Result<Option<Self>> {
        let Some(turns) = item.get("messages").or(item.get("conversations")) else { return Ok(None) };
        let turns = turns
            .as_array()
            .filter(|turns| !turns.is_empty())
            .context("the messages must be a list that is not empty")?;
        let messages = (1..)
            .zip(turns)
            .map(|(number, turn)| openai_form(turn).with_context(|| format!("message {number}")));
        let tools = item
            .get("tools")
            .map(parsed_if_text)
            .filter(|tools| tools.as_array().is_some_and(|tools| !tools.is_empty()));
        Ok(Some(Self { messages: messages.collect::<Result<_>>()?, tools }))
    }

    /// Templates may rewrite earlier turns, so a turn is found by what changes when it alone is replaced.
    pub fn render(&self, template: &Template) -> Result<Rendered> {
        let text = template.render(&self.messages, self.tools.as_ref(), false)?;
        let mut spans = Vec::new();
        for (index, turn) in self.messages.iter().enumerate().filter(|(_, turn)| turn["role"] == "assistant")
        {
            let changed_by = |replacement: Value| -> Result<Range<usize>> {
                let mut messages = self.messages.clone();
                messages[index] = replacement;
                Ok(difference(&text, &template.render(&messages, self.tools.as_ref(), false)?))
            };
            // The calls stay in the stand-in at first, since templates may demand one before a tool's reply.
            let mut marked = turn.clone();
            marked["content"] = MARK.into();
            let whole = changed_by(message("assistant", MARK)).or_else(|_| changed_by(marked))?;
            spans.push((whole.clone(), Part::Answer));

            let mut without_calls = turn.clone();
            if without_calls.as_object_mut().and_then(|turn| turn.shift_remove("tool_calls")).is_some()
                && let Ok(calls) = changed_by(without_calls)
            {
                spans.push((calls, Part::ToolCall));
            }
            let said = &text[whole.clone()];
            let tagged = crate::pattern!(r"(?s)\A.*?</think>|(?s)<tool_call>.*?</tool_call>")
                .find_iter(said)
                .map(|found| {
                    (
                        found.range(),
                        if found.as_str().ends_with("</think>") { Part::Reasoning } else { Part::ToolCall },
                    )
                });
            let thought = ["reasoning_content", "reasoning", "thinking"]
                .iter()
                .find_map(|key| turn[key].as_str())
                .map(str::trim);
            let thought = thought
                .and_then(|thought| said.find(thought).map(|at| (at..at + thought.len(), Part::Reasoning)));
            spans.extend(
                tagged
                    .chain(thought)
                    .map(|(range, part)| (whole.start + range.start..whole.start + range.end, part)),
            );
        }
        Ok(Rendered { text, spans })
    }
}

/// The bytes of `text` that are left between its common start and end with `other`.
fn difference(text: &str, other: &str) -> Range<usize> {
    let shared = |pairs: &mut dyn Iterator<Item = (char, char)>| {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum::<usize>()
    };
    let start = shared(&mut text.chars().zip(other.chars()));
    start..text.len() - shared(&mut text[start..].chars().rev().zip(other[start..].chars().rev()))
}

/// One message as templates expect it: a role, content as text, and tool arguments as objects.
pub fn openai_form(turn: &Value) -> Result<Value> {
    let Value::Object(mut turn) = lower_case_keys(turn.clone()) else {
        bail!("it must be an object with `role` and `content`")
    };
    let speaker = turn.shift_remove("role").or(turn.shift_remove("from"));
    let speaker = speaker.as_ref().and_then(Value::as_str).context("it has no `role`")?.to_lowercase();
    let mut content = match turn.shift_remove("content").or(turn.shift_remove("value")).unwrap_or_default() {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(parts) => parts
            .iter()
            .map(|part| part["text"].as_str().context("only text content can be used"))
            .collect::<Result<_>>()?,
        _ => bail!("its content must be text"),
    };
    let role = match speaker.as_str() {
        "human" => "user",
        "gpt" | "bot" | "model" | "chatgpt" => "assistant",
        "observation" => "tool",
        "function_call" => {
            let call: Value = serde_json::from_str(&std::mem::take(&mut content))
                .context("its function call is not JSON")?;
            turn.insert("tool_calls".into(), serde_json::json!([{ "type": "function", "function": call }]));
            "assistant"
        }
        other => other,
    };
    turn.retain(|_, value| !value.is_null());
    for call in turn.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments") {
            *arguments = parsed_if_text(arguments);
        }
    }
    Ok([("role".to_string(), role.into()), ("content".to_string(), content.into())]
        .into_iter()
        .chain(turn)
        .collect::<serde_json::Map<_, _>>()
        .into())
}

fn parsed_if_text(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn reasoning_answers_and_tool_calls_are_found() {
        let source = "{% for m in messages %}[{{ m.role }}]{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}\
                      {{ m.content }}{% for c in m.tool_calls %}CALL {{ c.function | tojson }}{% endfor %}[end]{% endfor %}";
        let item = json!({ "messages": [
            { "role": "user", "content": "Paris" },
            { "role": "assistant", "content": null, "tool_calls": [{ "function": { "name": "f", "arguments": "{\"é\":1}" } }] },
            { "From": "GPT", "value": "Paris", "reasoning_content": "hm" },
        ] });
        let rendered = Conversation::from_json(&item)
            .unwrap()
            .unwrap()
            .render(&Template::new(source, Default::default()).unwrap())
            .unwrap();
        let found: Vec<_> =
            rendered.spans.iter().map(|(range, part)| (&rendered.text[range.clone()], *part)).collect();
        let call = r#"CALL {"name": "f", "arguments": {"é": 1}}"#;
        assert_eq!(
            found,
            [
                (call, Part::Answer),
                (call, Part::ToolCall),
                ("<think>hm</think>Paris", Part::Answer),
                ("<think>hm</think>", Part::Reasoning),
                ("hm", Part::Reasoning)
            ]
        );
    }
}
