//! The axis's flags, and the settings that they give.

use crate::axis::Choices;
use crate::axis::choices::flags_that_hold;
use crate::spec::flag::whole;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A sum that is worked out step by step needs more room than the trajectory axis gives.
const DEFAULT_N_PREDICT: usize = 512;

/// The task axis's flags.
#[derive(Clone, Default, clap::Args)]
pub struct TaskFlags {
    /// Questions with known answers: JSONL, JSON, CSV, Parquet or hf:owner/name; repeatable
    /// [default: embedded]
    #[arg(long, value_name = "TASK", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub task: Vec<String>,
    /// Items of each task, drawn by the seed [default: all of a file, 32 of an embedded task]
    #[arg(long, value_name = "N", value_parser = whole::<1, 1_000_000>)]
    pub items: Option<usize>,
}

/// How tasks are run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskSettings {
    /// Items asked for of each task; null for the default.
    pub items: Option<usize>,
    /// The most tokens in a written answer.
    pub n_predict: usize,
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            items: None,
            n_predict: DEFAULT_N_PREDICT,
        }
    }
}

impl TaskFlags {
    /// `n_predict` is that flag, if it was typed.
    pub(in crate::axis) fn settings(&self, n_predict: Option<usize>) -> TaskSettings {
        TaskSettings {
            items: self.items,
            n_predict: n_predict.unwrap_or(DEFAULT_N_PREDICT),
        }
    }
}

pub(super) fn typed(choices: &Choices) -> Vec<&'static str> {
    let flags = &choices.of_axes.task;
    flags_that_hold([
        ("--task", !flags.task.is_empty()),
        ("--items", flags.items.is_some()),
        ("--group-size", choices.group_size.is_some()),
    ])
}
