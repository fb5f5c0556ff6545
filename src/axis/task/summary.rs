//! From both sides' responses to the axis's figures.

use super::Key;
use super::grading::{grade, grade_calls};
use super::record::{Grade, ItemTexts, ItemValues, Paired, TaskResult, TaskStatus, Tasks};
use super::work::{self, Attempt, Attempted, Response};
use crate::axis::degeneration::{Answered, Counts, Degeneration};
use crate::axis::protocol::wilson_pct;
use crate::axis::{AxisResult, Measured, Role};
use crate::backend::Answer;
use crate::input::Question;
use crate::input::tasks::Expected;
use crate::input::template::{AnswerForm, CallShape};
use crate::stats::Estimate;
use crate::stats::interval::Mean;
use crate::stats::paired::{Flips, Rate, Rightness};
use anyhow::{Context, Result, ensure};

pub(super) fn summarise(measured: &Measured) -> Result<AxisResult<Tasks>> {
    let form = &measured.experiment.material.tasks.form;
    let mut tasks = Vec::new();
    for attempted in work::attempted(measured)? {
        // The floor never counts as having stopped early.
        let planned = match measured.side.role {
            Role::Floor => attempted.attempts.len(),
            Role::Reference | Role::Cell(_) => attempted.task.items.len(),
        };
        tasks.push(result_of(&attempted, planned, form)?);
    }

    if tasks.iter().any(|task| task.status == TaskStatus::Ok) {
        return Ok(AxisResult::Ok(Tasks {
            reason: None,
            tasks,
        }));
    }
    Ok(AxisResult::Uninformative(Tasks {
        reason: Some("on every task the reference is at chance, or never succeeds".into()),
        tasks,
    }))
}

fn result_of(attempted: &Attempted, planned: usize, form: &AnswerForm) -> Result<TaskResult> {
    let Attempted { task, attempts } = attempted;
    let mut per_item = Vec::new();
    for attempt in attempts {
        per_item.push(values_of(attempt, form)?);
    }
    per_item.sort_by_key(|item| item.index);

    let figures = ItemFigures::of(&per_item).context("a task has no items")?;
    let reason = figures.why_uninformative();
    let has_calls =
        |attempt: &Attempt| matches!(attempt.item.key, Key::Written(Expected::Calls(_)));
    Ok(TaskResult {
        name: task.name.clone(),
        source: task.source.clone(),
        sha256: task.sha256.clone(),
        status: figures.status(),
        reason,
        items: per_item.len(),
        items_planned: planned,
        items_held: task.held,
        stopped_early: per_item.len() < planned,
        accuracy: figures.accuracy,
        acc_norm: figures.acc_norm,
        chance_pct: figures.chance_pct,
        log_prob_change: figures.log_prob_change,
        valid_json: figures.valid_json,
        unreadable_calls: attempts
            .iter()
            .any(has_calls)
            .then(|| unreadable_calls(&per_item)),
        degeneration: degeneration(attempts, form),
        per_item,
    })
}

fn values_of(attempt: &Attempt, form: &AnswerForm) -> Result<ItemValues> {
    let Attempt {
        item,
        reference,
        candidate,
    } = attempt;
    let mut values = ItemValues {
        index: item.index,
        hash: item.hash.clone(),
        grade: Grade::Wrong,
        grade_reference: Grade::Wrong,
        log_probs: candidate.log_probs.clone(),
        log_probs_reference: reference.log_probs.clone(),
        label: None,
        characters: Vec::new(),
        asks_for_json: false,
        texts: None,
    };

    match &item.key {
        Key::Choice {
            question,
            choices,
            right,
            is_normalised,
        } => {
            let is_whole = |response: &Response| response.log_probs.len() == choices.len();
            ensure!(
                is_whole(reference) && is_whole(candidate) && *right < choices.len(),
                "not every choice of a multiple-choice item was scored"
            );
            let ours = likeliest(values.log_probs.iter().copied());
            let theirs = likeliest(values.log_probs_reference.iter().copied());
            values.grade = Grade::right_if(ours == *right);
            values.grade_reference = Grade::right_if(theirs == *right);
            values.label = Some(*right);
            if *is_normalised {
                values.characters = choices.iter().map(|text| text.chars().count()).collect();
            }
            values.texts = values.has_flipped().then(|| ItemTexts {
                question: question.clone(),
                expected: choices[*right].clone(),
                answer: choices[ours].clone(),
                answer_reference: choices[theirs].clone(),
            });
        }
        Key::Written(expected) => {
            let question = item
                .question
                .as_ref()
                .context("an item lacks its question")?;
            let texts = ItemTexts {
                question: question.prompt.text.clone(),
                expected: expected.to_string(),
                answer: text_of(candidate)?,
                answer_reference: text_of(reference)?,
            };
            values.grade = grade_of(candidate, question, expected, form)?;
            values.grade_reference = grade_of(reference, question, expected, form)?;
            values.asks_for_json = matches!(expected, Expected::Json { .. });
            values.texts = Some(texts);
        }
    }
    Ok(values)
}

fn grade_of(
    response: &Response,
    question: &Question,
    expected: &Expected,
    form: &AnswerForm,
) -> Result<Grade> {
    let answer = answer_of(response)?;
    match expected {
        Expected::Calls(expected) if !answer.calls.is_empty() => {
            Ok(grade_calls(&answer.calls, expected))
        }
        // The last number before the cut could be the right one only by accident.
        Expected::Number(_) if !answer.ended => Ok(Grade::NoAnswer),
        _ => grade_text(&answer.text, question, expected, form),
    }
}

/// A question that lists its tools itself asks for plain JSON, whatever the template's own calls.
fn grade_text(
    answer: &str,
    question: &Question,
    expected: &Expected,
    form: &AnswerForm,
) -> Result<Grade> {
    let found = grade(answer, &question.rendered, expected, form)?;
    let lists_tools = question.prompt.conversation().tools.is_none();
    if lists_tools && matches!(found, Grade::NoCall | Grade::UnreadableCall) {
        let as_asked = AnswerForm {
            calls: CallShape::AnyJson,
            ..form.clone()
        };
        return grade(answer, &question.rendered, expected, &as_asked);
    }
    Ok(found)
}

fn answer_of(response: &Response) -> Result<&Answer> {
    response.answer.as_ref().context("an item was not answered")
}

/// With the calls that a server took out of it.
fn text_of(response: &Response) -> Result<String> {
    let answer = answer_of(response)?;
    let mut text = answer.text.clone();
    for call in &answer.calls {
        text += &format!("\n{}({})", call.name, call.arguments);
    }
    Ok(text)
}

/// The first of the largest, as NumPy has it.
fn likeliest(scores: impl Iterator<Item = f64>) -> usize {
    let best = scores
        .enumerate()
        .reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.map_or(0, |(place, _)| place)
}

fn unreadable_calls(items: &[ItemValues]) -> Counts {
    let count = |grade_of: fn(&ItemValues) -> Grade| {
        items
            .iter()
            .filter(|item| grade_of(item) == Grade::UnreadableCall)
            .count()
    };
    Counts {
        reference: count(|item| item.grade_reference),
        candidate: count(|item| item.grade),
    }
}

/// `None` for multiple choice.
fn degeneration(attempts: &[Attempt], form: &AnswerForm) -> Option<Degeneration> {
    let mut pairs = Vec::new();
    for attempt in attempts {
        pairs.push(Answered {
            prompt: &attempt.item.question.as_ref()?.rendered,
            reference: attempt.reference.answer.as_ref()?,
            candidate: attempt.candidate.answer.as_ref()?,
        });
    }
    Some(Degeneration::of(&pairs, &form.thinking))
}

impl ItemValues {
    pub(super) fn rightness(&self) -> Rightness {
        Rightness {
            before: self.grade_reference == Grade::Right,
            after: self.grade == Grade::Right,
        }
    }

    pub(super) fn has_flipped(&self) -> bool {
        let Rightness { before, after } = self.rightness();
        before != after
    }

    /// Whether its grades are those that its log-probabilities give, where they come from those.
    pub(super) fn is_graded_by_its_values(&self) -> bool {
        let is_right = |log_probs: &[f64], label| likeliest(log_probs.iter().copied()) == label;
        self.label.is_none_or(|label| {
            let by_values = Rightness {
                before: is_right(&self.log_probs_reference, label),
                after: is_right(&self.log_probs, label),
            };
            self.rightness() == by_values
        })
    }

    fn normalised_rightness(&self) -> Option<Rightness> {
        let label = self.label.filter(|_| !self.characters.is_empty())?;
        let is_right = |log_probs: &[f64]| {
            let pairs = log_probs.iter().zip(&self.characters);
            likeliest(pairs.map(|(log_prob, &characters)| log_prob / characters as f64)) == label
        };
        Some(Rightness {
            before: is_right(&self.log_probs_reference),
            after: is_right(&self.log_probs),
        })
    }

    fn validity(&self) -> Option<Rightness> {
        let is_valid = |grade| !matches!(grade, Grade::InvalidJson | Grade::NoAnswer);
        self.asks_for_json.then(|| Rightness {
            before: is_valid(self.grade_reference),
            after: is_valid(self.grade),
        })
    }

    pub(super) fn log_prob_change(&self) -> Option<f64> {
        let right = self.label.unwrap_or(0);
        Some(self.log_probs.get(right)? - self.log_probs_reference.get(right)?)
    }
}

/// The figures that follow from the items' own values, and so can be checked in a saved record.
pub(super) struct ItemFigures {
    pub accuracy: Paired,
    pub acc_norm: Option<Paired>,
    pub valid_json: Option<Paired>,
    pub chance_pct: Option<f64>,
    pub log_prob_change: Option<Estimate>,
}

impl ItemFigures {
    /// `None` without any item.
    pub fn of(items: &[ItemValues]) -> Option<Self> {
        let mean = |value: fn(&ItemValues) -> Option<f64>| {
            let values = Vec::from_iter(items.iter().filter_map(value));
            (!values.is_empty()).then(|| Mean::of(values))
        };
        let chance = mean(|item| item.label.map(|_| 100.0 / item.log_probs.len() as f64));
        Some(Self {
            accuracy: Paired::of(items.iter().map(ItemValues::rightness))?,
            acc_norm: Paired::of(items.iter().filter_map(ItemValues::normalised_rightness)),
            valid_json: Paired::of(items.iter().filter_map(ItemValues::validity)),
            chance_pct: chance.map(|chance| chance.value),
            log_prob_change: mean(ItemValues::log_prob_change).map(|change| change.symmetric()),
        })
    }

    pub fn status(&self) -> TaskStatus {
        match self.why_uninformative() {
            Some(_) => TaskStatus::Uninformative,
            None => TaskStatus::Ok,
        }
    }

    fn why_uninformative(&self) -> Option<String> {
        let Paired {
            pairs,
            right_reference,
            accuracy_reference_pct: accuracy,
            ..
        } = self.accuracy;
        if right_reference == 0 {
            return Some(format!("the reference gets none of {pairs} right"));
        }
        let chance = self.chance_pct?;
        (accuracy.ci95.is_none() || accuracy.low() <= chance).then(|| {
            format!(
                "the reference gets {right_reference} of {pairs} right, which cannot be told from \
                 guessing ({chance:.0}%)"
            )
        })
    }
}

impl Paired {
    /// `None` without any item.
    pub(super) fn of(items: impl Iterator<Item = Rightness> + Clone) -> Option<Self> {
        let flips = Flips::of(items.clone());
        let pairs = flips.items;
        let right_reference = items.filter(|item| item.before).count();
        let right = right_reference + flips.to_right - flips.to_wrong;
        let accuracy = |right: usize| wilson_pct(right as f64 / pairs as f64, pairs);
        (pairs > 0).then(|| Self {
            pairs,
            right,
            right_reference,
            accuracy_pct: accuracy(right),
            accuracy_reference_pct: accuracy(right_reference),
            // Subtracting keeps a change of 0 from getting a sign.
            change_pct: Rate::Drop(flips).estimate().map(|drop| 0.0 - drop),
            right_to_wrong: flips.to_wrong,
            wrong_to_right: flips.to_right,
            flips_pct: Rate::Flipped(flips).estimate(),
            mcnemar_p: flips.mcnemar_p(),
        })
    }

    pub fn flips(&self) -> Flips {
        Flips {
            to_wrong: self.right_to_wrong,
            to_right: self.wrong_to_right,
            items: self.pairs,
        }
    }
}
