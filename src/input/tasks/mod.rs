//! Tasks: questions whose right answers are known.
//!
//! `choice` and `written` read the layouts of the two kinds of item, `bfcl` reads the Berkeley
//! Function Calling Leaderboard's, and `embedded` makes items of refract's own.

mod bfcl;
mod choice;
pub mod embedded;
mod expected;
pub mod hub;
mod reading;
mod written;

pub use expected::{Accepted, Expected, ExpectedCall, Schema};
#[cfg(any(test, feature = "internals"))]
pub use reading::items_of;
pub use reading::{names_a_file, read_all};

use super::conversation::Conversation;
use crate::disk::digest;
use embedded::Embedded;
use serde::{Deserialize, Serialize};

/// What one `--task` stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskSource {
    File(TaskFile),
    Embedded(Embedded),
}

/// A task as it was read. Its items are all of one kind, and there is at least one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskFile {
    /// What reports call it.
    pub name: String,
    /// The file's name, the name on the hub, or `embedded`.
    pub source: String,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    /// Its place in the task, from 0.
    pub index: usize,
    /// Its file and row, for messages.
    pub location: String,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Choice(Choice),
    Written(Written),
}

/// A question that is answered by the likeliest of some given texts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// As reports show it.
    pub question: String,
    pub options: Vec<ChoiceOption>,
    /// An index into `options`.
    pub right: usize,
    /// Whether a log-probability for each character means anything, as `acc_norm` has it.
    pub is_normalised: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChoiceOption {
    /// As reports show it.
    pub text: String,
    pub context: String,
    /// What is scored after the context and a space.
    pub ending: String,
}

/// A question that the model answers in its own words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub conversation: Conversation,
    pub expected: Expected,
    /// The right answer to the letter, where it has only one spelling.
    pub right_text: Option<String>,
}

impl TaskSource {
    pub fn is_multiple_choice(&self) -> bool {
        match self {
            Self::File(file) => matches!(file.items[0].body, Body::Choice(_)),
            Self::Embedded(_) => false,
        }
    }
}

impl Body {
    /// Equal for items that ask the same and expect the same, however their files were saved.
    pub fn identity(&self) -> String {
        let mut hash = match self {
            Self::Choice(choice) => digest::of_value(&(&choice.options, choice.right)),
            Self::Written(written) => digest::of_value(&(&written.conversation, &written.expected)),
        };
        // A record holds one for each item of each candidate, and 64 bits tell a million apart.
        hash.truncate(16);
        hash
    }
}
