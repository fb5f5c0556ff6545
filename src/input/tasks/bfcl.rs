//! The layout of the Berkeley Function Calling Leaderboard, whose answers lie in a second file.

use super::reading::nested;
use super::{Accepted, Expected, ExpectedCall, Written};
use crate::input::conversation::Message;
use crate::input::data::{Fields, Item, layouts, read_messages};
use crate::wording::file_name;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

const ANSWER_KEY: &str = "ground_truth";

pub fn has_its_columns(columns: &BTreeSet<String>) -> bool {
    columns.contains("function") && columns.contains("question")
}

pub fn lacks_answers(columns: &BTreeSet<String>) -> bool {
    has_its_columns(columns) && !columns.contains(ANSWER_KEY)
}

pub fn are_answers(columns: &BTreeSet<String>) -> bool {
    !has_its_columns(columns) && columns.contains(ANSWER_KEY)
}

/// Where the answers to a file of questions may lie.
pub fn places_of_answers(questions: &Path) -> [PathBuf; 2] {
    let stem = questions.file_stem().unwrap_or_default().display();
    let extension = questions.extension().unwrap_or_default().display();
    [
        questions.with_file_name(format!("{stem}-answers.{extension}")),
        questions
            .with_file_name("possible_answer")
            .join(file_name(questions)),
    ]
}

/// Puts each answer into the question with its id.
pub fn join_answers(questions: &mut [Item], answers: Vec<Item>) {
    let mut by_id = HashMap::new();
    for answer in &answers {
        // Without an id, it would be taken for the answer to every question that has none.
        if !answer.value["id"].is_null() {
            by_id.insert(&answer.value["id"], &answer.value[ANSWER_KEY]);
        }
    }
    for question in questions {
        if let Some(&answer) = by_id.get(&question.value["id"])
            && let Some(fields) = question.value.as_object_mut()
        {
            fields.insert(ANSWER_KEY.into(), answer.clone());
        }
    }
}

pub fn read(fields: &mut Fields) -> Result<Written> {
    let turns = nested(fields.take(&["question"]).context("it has no `question`")?);
    let messages = match turns {
        Value::Array(mut turns) if turns.iter().all(Value::is_array) => {
            ensure!(
                turns.len() == 1,
                "it has several turns, and only single turns are graded"
            );
            read_turn(turns.remove(0))?
        }
        Value::String(text) => read_messages(json!({ "role": "user", "content": text }))?,
        messages => read_turn(messages)?,
    };

    let mut functions = nested(fields.take(&["function"]).context("it has no `function`")?);
    use_json_schemas_types(&mut functions);
    let mut of_tools = layouts::fields_of(json!({ "tools": functions }))?;
    let conversation = layouts::with_system_and_tools(messages, &mut of_tools)?;
    ensure!(
        conversation.last_question().is_some(),
        "`question` has no user's message"
    );

    let answer = fields
        .take(&[ANSWER_KEY])
        .context("no answer has its `id`")?;
    let tools = conversation.tools.as_deref().unwrap_or_default();
    let calls = expected_calls(&nested(answer), tools)
        .filter(|calls| !calls.is_empty())
        .with_context(|| format!("`{ANSWER_KEY}` must list calls, with each argument's values"))?;
    if conversation.tools.is_none() {
        bail!("`function` is empty");
    }
    Ok(Written {
        conversation,
        expected: Expected::Calls(calls),
        right_text: None,
    })
}

/// One of its turns is a list of messages.
fn read_turn(turn: Value) -> Result<Vec<Message>> {
    let Value::Array(listed) = turn else {
        return read_messages(turn);
    };
    let mut messages = Vec::new();
    for message in listed {
        messages.extend(read_messages(message)?);
    }
    Ok(messages)
}

/// Its tools have Python's names for types.
fn use_json_schemas_types(value: &mut Value) {
    match value {
        Value::Array(members) => members.iter_mut().for_each(use_json_schemas_types),
        Value::Object(fields) => {
            if let Some(Value::String(name)) = fields.get_mut("type") {
                *name = json_schemas_type(name).into();
            }
            fields.values_mut().for_each(use_json_schemas_types);
        }
        _ => {}
    }
}

fn json_schemas_type(name: &str) -> &str {
    match name {
        "dict" => "object",
        "float" => "number",
        "tuple" => "array",
        "any" => "string",
        same => same,
    }
}

/// From `[{name: {argument: [values]}}]`, in which an empty text allows leaving the argument out.
fn expected_calls(answer: &Value, tools: &[Value]) -> Option<Vec<ExpectedCall>> {
    let mut calls = Vec::new();
    for call in answer.as_array()? {
        let (name, listed) = call.as_object()?.iter().next()?;
        let mut arguments = BTreeMap::new();
        for (key, values) in listed.as_object()? {
            let values = values.as_array()?;
            let accepted = Accepted {
                may_be_absent: values.contains(&json!("")) && !is_required(key, name, tools),
                values: values
                    .iter()
                    .filter(|value| *value != "")
                    .cloned()
                    .collect(),
            };
            arguments.insert(key.clone(), accepted);
        }
        calls.push(ExpectedCall {
            name: name.clone(),
            arguments,
            follows_bfcl: true,
        });
    }
    Some(calls)
}

fn is_required(argument: &str, name: &str, tools: &[Value]) -> bool {
    let mut functions = tools.iter().map(|tool| &tool["function"]);
    let function = functions.find(|function| function["name"] == name);
    let required = function.and_then(|function| function["parameters"]["required"].as_array());
    required.is_some_and(|required| required.contains(&json!(argument)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::data::json::items;

    #[test]
    fn only_an_id_joins_an_answer_to_a_question() {
        let mut questions = items(r#"[{"id": "a"}, {"ID": "b"}]"#).unwrap();
        let answers = r#"[{"ID": "c", "ground_truth": 3}, {"id": "a", "ground_truth": 1}]"#;
        join_answers(&mut questions, items(answers).unwrap());
        assert_eq!(questions[0].value[ANSWER_KEY], 1);
        assert!(questions[1].value[ANSWER_KEY].is_null());
    }
}
