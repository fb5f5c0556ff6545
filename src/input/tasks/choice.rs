//! The layouts of multiple-choice items. Each gives the texts that lm-evaluation-harness scores.

use super::reading::{nested, required_text};
use super::{Choice, ChoiceOption};
use crate::input::data::Fields;
use crate::wording::shortened;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeSet;

/// One for each letter.
const MOST_OPTIONS: usize = 26;
const QUOTED_CHARACTERS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Arc,
    Piqa,
    HellaSwag,
    Mmlu,
    Winogrande,
    Plain,
}

impl Layout {
    /// From the columns that any row has, so that one row's gap is reported as such.
    pub fn of(columns: &BTreeSet<String>) -> Option<Self> {
        let has = |column: &str| columns.contains(column);
        let has_choices = has("choices") || has("options") || (has("a") && has("b"));
        Some(if has("sol1") || has("sol2") {
            Self::Piqa
        } else if has("endings") || has("ctx_a") {
            Self::HellaSwag
        } else if has("sentence") && (has("option1") || has("option2")) {
            Self::Winogrande
        } else if has("answerkey") {
            Self::Arc
        } else if has_choices && has("subject") {
            Self::Mmlu
        } else if has_choices {
            Self::Plain
        } else {
            return None;
        })
    }

    pub fn read(self, fields: &mut Fields) -> Result<Choice> {
        let choice = match self {
            Self::Arc => arc(fields),
            Self::Piqa => piqa(fields),
            Self::HellaSwag => hellaswag(fields),
            Self::Mmlu => mmlu(fields),
            Self::Winogrande => winogrande(fields),
            Self::Plain => plain(fields),
        }?;
        for (number, option) in (1..).zip(&choice.options) {
            ensure!(
                !option.ending.is_empty(),
                "choice {number} leaves no text to score"
            );
        }
        Ok(choice)
    }
}

/// Each text is scored after one context.
fn after_context(question: String, context: &str, texts: Vec<String>, right: usize) -> Choice {
    let option = |text: String| ChoiceOption {
        ending: text.clone(),
        context: context.into(),
        text,
    };
    Choice {
        question,
        options: texts.into_iter().map(option).collect(),
        right,
        is_normalised: true,
    }
}

fn question_and_answer(question: String, texts: Vec<String>, right: usize) -> Choice {
    let context = format!("Question: {question}\nAnswer:");
    after_context(question, &context, texts, right)
}

fn arc(fields: &mut Fields) -> Result<Choice> {
    let question = required_text(fields, "question")?;
    let choices = nested(fields.take(&["choices"]).context("it has no `choices`")?);
    let column = |key: &str| match choices.as_array() {
        Some(each) => each.iter().map(|choice| choice[key].clone()).collect(),
        None => choices[key].clone(),
    };
    let texts = list_of_texts(column("text"), "choices.text")?;
    let labels = list_of_texts(column("label"), "choices.label")?;

    let key = required_text(fields, "answerkey")?;
    let found = labels.iter().position(|label| label == key.trim());
    let right = found
        .filter(|&place| place < texts.len())
        .with_context(|| {
            let key = shortened(&key, QUOTED_CHARACTERS);
            format!(
                "`answerKey` is {key}, which is out of range: the labels are {}",
                labels.join(", ")
            )
        })?;
    Ok(question_and_answer(question, texts, right))
}

fn piqa(fields: &mut Fields) -> Result<Choice> {
    let goal = required_text(fields, "goal")?;
    let texts = vec![
        required_text(fields, "sol1")?,
        required_text(fields, "sol2")?,
    ];
    let right = take_label(fields, "label", texts.len())?;
    Ok(question_and_answer(goal, texts, right))
}

fn hellaswag(fields: &mut Fields) -> Result<Choice> {
    let activity = required_text(fields, "activity_label")?;
    let start = required_text(fields, "ctx_a")?;
    let sequel = fields.take_text(&["ctx_b"])?.unwrap_or_default();
    let context = cleaned(&format!("{activity}: {start} {}", capitalized(&sequel)));

    let endings = fields.take(&["endings"]).context("it has no `endings`")?;
    let endings = list_of_texts(endings, "endings")?;
    let texts = Vec::from_iter(endings.iter().map(|ending| cleaned(ending)));
    let right = take_label(fields, "label", texts.len())?;
    Ok(after_context(context.clone(), &context, texts, right))
}

/// Without the bracketed markers that HellaSwag kept from WikiHow.
fn cleaned(text: &str) -> String {
    let text = text.trim().replace(" [title]", ". ");
    let text = crate::pattern!(r"\[.*?\]").replace_all(&text, "");
    text.replace("  ", " ")
}

/// As in Python: all letters but the first become small.
fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    let first = characters.next().into_iter().flat_map(char::to_uppercase);
    String::from_iter(first) + &characters.as_str().to_lowercase()
}

fn mmlu(fields: &mut Fields) -> Result<Choice> {
    let question = required_text(fields, "question")?;
    let subject = required_text(fields, "subject")?.replace('_', " ");
    let texts = take_choices(fields)?;
    // MMLU's own answer is a place. A text may be a choice, in someone's file with such columns.
    let right = if fields.get("answer").is_some_and(Value::is_number) {
        take_label(fields, "answer", texts.len())?
    } else {
        take_right(fields, &texts)?
    };

    let mut context = format!(
        "The following are multiple choice questions (with answers) about {subject}.\n\n{}\n",
        question.trim()
    );
    for (letter, text) in ('A'..).zip(&texts) {
        context += &format!("{letter}. {text}\n");
    }
    context += "Answer:";

    let mut choice = after_context(question, &context, texts, right);
    for (letter, option) in ('A'..).zip(&mut choice.options) {
        option.ending = letter.into();
    }
    choice.is_normalised = false;
    Ok(choice)
}

fn winogrande(fields: &mut Fields) -> Result<Choice> {
    let sentence = required_text(fields, "sentence")?;
    let (before, after) = sentence
        .split_once('_')
        .context("`sentence` has no _ to fill")?;
    let mut options = Vec::new();
    for key in ["option1", "option2"] {
        let text = required_text(fields, key)?;
        options.push(ChoiceOption {
            context: format!("{before}{text}"),
            ending: after.trim().into(),
            text,
        });
    }
    let right = match required_text(fields, "answer")?.trim() {
        "1" => 0,
        "2" => 1,
        other => bail!(
            "`answer` is `{}`, which is out of range: it must be 1 or 2",
            shortened(other, QUOTED_CHARACTERS)
        ),
    };
    Ok(Choice {
        question: sentence,
        options,
        right,
        is_normalised: false,
    })
}

fn plain(fields: &mut Fields) -> Result<Choice> {
    let question = fields.take_text(&["question", "prompt"])?;
    let question = question.context("it has no `question`")?;
    let texts = take_choices(fields)?;
    let right = take_right(fields, &texts)?;
    Ok(question_and_answer(question, texts, right))
}

fn take_right(fields: &mut Fields, texts: &[String]) -> Result<usize> {
    if fields.has("label") {
        return take_label(fields, "label", texts.len());
    }
    answer_among(&required_text(fields, "answer")?, texts)
}

/// From a list, or from the columns A, B, C and so on.
fn take_choices(fields: &mut Fields) -> Result<Vec<String>> {
    if let Some(list) = fields.take(&["choices", "options"]) {
        return list_of_texts(list, "choices");
    }
    let mut cells = Vec::new();
    for letter in 'a'..='z' {
        let Some(cell) = fields.take(&[&letter.to_string()]) else {
            let next = char::from(letter as u8 + 1).to_string();
            ensure!(
                !fields.has(&next),
                "its column {} is empty",
                letter.to_ascii_uppercase()
            );
            break;
        };
        cells.push(cell);
    }
    ensure!(!cells.is_empty(), "it has no `choices`");
    list_of_texts(cells.into(), "choices")
}

fn list_of_texts(list: Value, name: &str) -> Result<Vec<String>> {
    let not_a_list = || format!(r#"`{name}` must be a list of texts, such as ["yes", "no"]"#);
    let Value::Array(members) = nested(list) else {
        bail!(not_a_list())
    };
    ensure!(
        (2..=MOST_OPTIONS).contains(&members.len()),
        "`{name}` has {} entries, and must have 2 to {MOST_OPTIONS}",
        members.len()
    );
    let as_text = |member| match member {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(member.to_string()),
        _ => bail!(not_a_list()),
    };
    members.into_iter().map(as_text).collect()
}

/// The place that a number from 0, or a letter, stands for.
fn place_named(label: &str) -> Option<usize> {
    match label.trim().as_bytes() {
        [letter] if letter.is_ascii_alphabetic() => {
            Some(usize::from(letter.to_ascii_uppercase() - b'A'))
        }
        // A table with a gap in this column saves its whole numbers like this.
        _ => label.trim().trim_end_matches(".0").parse().ok(),
    }
}

fn out_of_range(key: &str, label: &str, options: usize) -> String {
    format!(
        "`{key}` is `{}`, which is out of range: write 0 to {}, or the choice's letter; a data \
         set's test split may have no labels",
        shortened(label, QUOTED_CHARACTERS),
        options - 1
    )
}

fn take_label(fields: &mut Fields, key: &str, options: usize) -> Result<usize> {
    let label = required_text(fields, key)?;
    let place = place_named(&label).filter(|&place| place < options);
    place.with_context(|| out_of_range(key, &label, options))
}

/// An answer may be a choice's text, its letter or its number, so long as those agree.
fn answer_among(answer: &str, texts: &[String]) -> Result<usize> {
    let by_text = texts.iter().position(|text| text.trim() == answer.trim());
    let by_place = place_named(answer).filter(|&place| place < texts.len());
    if let (Some(by_text), Some(by_place)) = (by_text, by_place) {
        ensure!(
            by_text == by_place,
            "`answer` is `{answer}`, which is one choice's text and another's place; name the \
             column `label` to mean the place, counted from 0"
        );
    }
    by_text
        .or(by_place)
        .with_context(|| out_of_range("answer", answer, texts.len()))
}
