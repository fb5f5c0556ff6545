//! Which items each side answers, and in what portions.

use super::{Task, TaskItem, TaskSet};
use crate::axis::{Experiment, Measured, Portion, PortionId, Role, Settings, Side, Step};
use crate::backend::{Answer, Content, Continued, Group, Stems};
use anyhow::{Result, bail, ensure};

/// The kinds of portion: a batch's given texts, which are scored, and its questions, which are
/// answered. Their number is the batch's.
pub const SCORES: &str = "task scores";
pub const ANSWERS: &str = "task answers";

/// Multiple-choice items in a batch.
const CHOICE_BATCH: usize = 32;
/// The floor runs on one batch in this many.
const BATCHES_PER_FLOOR_BATCH: usize = 4;

/// Neighbouring items of one task, which are measured and stored together.
struct Batch<'a> {
    /// Among the batches of all tasks.
    number: usize,
    /// The items of its task that come before it.
    after: usize,
    items: &'a [TaskItem],
}

impl Batch<'_> {
    fn step(&self, kind: &'static str) -> Step {
        Step::answer(PortionId {
            kind,
            number: self.number,
        })
    }

    fn has_stems(&self) -> bool {
        self.items.iter().any(|item| !item.stems.is_empty())
    }

    fn has_questions(&self) -> bool {
        self.items.iter().any(|item| item.question.is_some())
    }
}

/// For each task, its batches.
fn batches<'a>(set: &'a TaskSet, settings: &Settings) -> Vec<Vec<Batch<'a>>> {
    let mut by_task = Vec::new();
    let mut next_number = 0;
    for task in &set.tasks {
        let size = if task.is_multiple_choice() {
            CHOICE_BATCH
        } else {
            settings.group_size.get()
        };
        let mut batches = Vec::new();
        for (place, items) in task.items.chunks(size).enumerate() {
            batches.push(Batch {
                number: next_number + place,
                after: place * size,
                items,
            });
        }
        next_number += batches.len();
        by_task.push(batches);
    }
    by_task
}

pub(super) fn portions(set: &TaskSet, settings: &Settings) -> Vec<Portion> {
    let mut portions = Vec::new();
    for (task, batches) in set.tasks.iter().zip(batches(set, settings)) {
        for batch in batches {
            let mut add = |kind, content| {
                let in_words = format!("a batch of the task {}", task.name);
                portions.push(Portion::new(kind, batch.number, in_words, content));
            };
            let items = batch.items.iter();
            if batch.has_stems() {
                let stems = Stems {
                    stems: items.clone().flat_map(|item| item.stems.clone()).collect(),
                    n_predict: 0,
                    stop_pattern: None,
                };
                add(SCORES, Content::Stems(stems));
            }
            if batch.has_questions() {
                let group = Group {
                    questions: items.filter_map(|item| item.question.clone()).collect(),
                    n_predict: settings.of_axes.task.n_predict,
                    follows_protocol_1: false,
                    shares_prefix: settings.shared_prefix,
                    is_graded: true,
                };
                add(ANSWERS, Content::Group(group));
            }
        }
    }
    portions
}

/// For each task, the batches that a side runs.
fn covered(side: Side, experiment: &Experiment) -> Vec<Vec<Batch<'_>>> {
    let mut by_task = batches(&experiment.material.tasks, &experiment.settings);
    for batches in &mut by_task {
        batches.retain(|batch| batch.after < side.coverage.items);
        if side.role == Role::Floor {
            batches.truncate(batches.len().div_ceil(BATCHES_PER_FLOOR_BATCH));
        }
    }
    by_task
}

/// A side that scores no texts still has its written answers graded.
fn is_scored(batch: &Batch, side: Side) -> bool {
    batch.has_stems() && side.capabilities.scores_texts
}

pub(super) fn steps(side: Side, experiment: &Experiment) -> Vec<Step> {
    let mut steps = Vec::new();
    for batch in covered(side, experiment).iter().flatten() {
        if is_scored(batch, side) {
            steps.push(batch.step(SCORES));
        }
        if batch.has_questions() {
            steps.push(batch.step(ANSWERS));
        }
    }
    steps
}

/// What one side made of one item.
#[derive(Default)]
pub struct Response {
    /// One for each of the item's continuations, if they were scored.
    pub log_probs: Vec<f64>,
    pub answer: Option<Answer>,
}

/// One item, with what both sides made of it.
pub struct Attempt<'a> {
    pub item: &'a TaskItem,
    pub reference: Response,
    pub candidate: Response,
}

/// A task, as far as a side has got.
pub struct Attempted<'a> {
    pub task: &'a Task,
    pub attempts: Vec<Attempt<'a>>,
}

pub(super) fn attempted<'a>(measured: &Measured<'a>) -> Result<Vec<Attempted<'a>>> {
    let experiment = measured.experiment;
    let tasks = &experiment.material.tasks.tasks;
    let mut all = Vec::new();
    for (task, batches) in tasks.iter().zip(covered(measured.side, experiment)) {
        let mut attempts = Vec::new();
        for batch in batches {
            let theirs = responses(&batch, &measured.reference())?;
            let ours = responses(&batch, measured)?;
            for ((item, reference), candidate) in batch.items.iter().zip(theirs).zip(ours) {
                attempts.push(Attempt {
                    item,
                    reference,
                    candidate,
                });
            }
        }
        all.push(Attempted { task, attempts });
    }
    Ok(all)
}

/// One for each of the batch's items.
fn responses(batch: &Batch, measured: &Measured) -> Result<Vec<Response>> {
    let mut responses = Vec::from_iter(batch.items.iter().map(|_| Response::default()));
    if is_scored(batch, measured.side) {
        let continued: Vec<Continued> = measured.result(&batch.step(SCORES))?;
        let mut continued = continued.into_iter();
        for (item, response) in batch.items.iter().zip(&mut responses) {
            for stem in &item.stems {
                let log_probs = log_probs_of(continued.next())?;
                ensure!(log_probs.len() == stem.continuations.len(), INCOMPLETE);
                response.log_probs.extend(log_probs);
            }
        }
    }
    if batch.has_questions() {
        let answers: Vec<Answer> = measured.result(&batch.step(ANSWERS))?;
        ensure!(answers.len() == responses.len(), INCOMPLETE);
        for (answer, response) in answers.into_iter().zip(&mut responses) {
            response.answer = Some(answer);
        }
    }
    Ok(responses)
}

const INCOMPLETE: &str = "a task's results lack some items; make any reference file again";

fn log_probs_of(continued: Option<Continued>) -> Result<Vec<f64>> {
    match continued {
        Some(Continued::Written { log_probs, .. }) => Ok(log_probs),
        Some(Continued::Failed(reason)) => bail!(reason),
        None => bail!(INCOMPLETE),
    }
}
