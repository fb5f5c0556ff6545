//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use crate::axis::degeneration::{Counts, Degeneration};
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Right and wrong answers, paired item by item. It is uninformative if all its tasks are.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tasks {
    pub reason: Option<String>,
    pub tasks: Vec<TaskResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskResult {
    pub name: String,
    /// The file's name, the name on the hub, or `embedded`.
    pub source: String,
    /// Of all its distinct items, whatever the format of their file.
    pub sha256: String,
    pub status: TaskStatus,
    /// Why it is uninformative.
    pub reason: Option<String>,
    /// Those that ran.
    pub items: usize,
    pub items_planned: usize,
    /// The distinct items that it has in all.
    pub items_held: usize,
    pub stopped_early: bool,
    /// lm-evaluation-harness's `acc`, for multiple choice.
    #[serde(flatten)]
    pub accuracy: Paired,
    /// The same with each choice's log-probability divided by its characters.
    pub acc_norm: Option<Paired>,
    /// What guessing would get, for multiple choice.
    pub chance_pct: Option<f64>,
    /// Of the right answer, in nats: the candidate's less the reference's. A written answer has one
    /// only if it is an exact text.
    pub log_prob_change: Option<Estimate>,
    /// Over the items that ask for JSON.
    pub valid_json: Option<Paired>,
    /// Answers that start a call which cannot be read. They are wrong too.
    pub unreadable_calls: Option<Counts>,
    pub degeneration: Option<Degeneration>,
    /// In the order of the file.
    pub per_item: Vec<ItemValues>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Ok,
    /// The reference is at chance on it, or never succeeds, so damage could not show.
    Uninformative,
}

/// How often each side is right on the same items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Paired {
    pub pairs: usize,
    pub right: usize,
    pub right_reference: usize,
    pub accuracy_pct: Estimate,
    pub accuracy_reference_pct: Estimate,
    /// The candidate's accuracy less the reference's, in points.
    pub change_pct: Estimate,
    pub right_to_wrong: usize,
    pub wrong_to_right: usize,
    /// Both together, of all items.
    pub flips_pct: Estimate,
    /// The exact two-sided McNemar test.
    pub mcnemar_p: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ItemValues {
    /// Its place in the file, from 0.
    pub index: usize,
    /// What it is known by in any run.
    pub hash: String,
    pub grade: Grade,
    pub grade_reference: Grade,
    /// Of each choice, or of a written answer's right text, in nats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_probs: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_probs_reference: Vec<f64>,
    /// The right choice, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<usize>,
    /// Of each choice, where `acc_norm` applies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub characters: Vec<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asks_for_json: bool,
    /// Of every written answer, and of a choice that flipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub texts: Option<ItemTexts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ItemTexts {
    pub question: String,
    pub expected: String,
    pub answer: String,
    pub answer_reference: String,
}

/// All but `right` count as wrong.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Grade {
    Right,
    Wrong,
    /// It never finished reasoning, or was cut off on its way to a number.
    NoAnswer,
    InvalidJson,
    BreaksSchema,
    NoCall,
    UnreadableCall,
}

impl Grade {
    pub fn right_if(is_right: bool) -> Self {
        if is_right { Self::Right } else { Self::Wrong }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::Wrong => "wrong",
            Self::NoAnswer => "never finished",
            Self::InvalidJson => "not valid JSON",
            Self::BreaksSchema => "breaks the schema",
            Self::NoCall => "no call",
            Self::UnreadableCall => "a call that cannot be read",
        }
    }
}
