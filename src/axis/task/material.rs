//! Tasks as tokens.

use crate::backend::Stem;
use crate::input::Question;
use crate::input::tasks::Expected;
use crate::input::template::AnswerForm;
use serde::{Deserialize, Serialize};

/// A run's tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskSet {
    pub tasks: Vec<Task>,
    /// How written answers are read.
    pub form: AnswerForm,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    pub source: String,
    /// Of all its distinct items, whether they run or not.
    pub sha256: String,
    /// How many those are.
    pub held: usize,
    /// In a seeded order, so that any start of them is a fair sample. There is at least one.
    pub items: Vec<TaskItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskItem {
    /// Its place in its file, from 0.
    pub index: usize,
    /// What it is known by in any run.
    pub hash: String,
    pub key: Key,
    /// Their continuations are the choices in order, or else the right answer's text, if it has one.
    pub stems: Vec<Stem>,
    /// For an answer that the model writes.
    pub question: Option<Question>,
}

/// What is right. Reference files store it, so it may only gain fields with a default, and variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Choice {
        question: String,
        choices: Vec<String>,
        right: usize,
        /// Whether `acc_norm` applies.
        is_normalised: bool,
    },
    Written(Expected),
}

impl TaskSet {
    /// The items of its longest task.
    pub fn most_items(&self) -> usize {
        self.tasks
            .iter()
            .map(|task| task.items.len())
            .max()
            .unwrap_or(0)
    }
}

impl Task {
    pub fn is_multiple_choice(&self) -> bool {
        self.items.iter().all(|item| item.question.is_none())
    }
}
