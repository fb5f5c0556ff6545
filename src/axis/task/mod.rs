//! The task axis: whether the candidate gets wrong what the reference gets right.
//!
//! It has no score, and so no part in the composite.

mod declared;
mod findings;
mod flags;
pub mod grading;
mod material;
pub mod pairing;
mod preparing;
mod record;
mod sections;
mod summary;
mod work;

pub use flags::{TaskFlags, TaskSettings};
pub use material::{Key, Task, TaskItem, TaskSet};
pub use record::{Paired, Tasks};
pub use work::{ANSWERS, SCORES};

use super::preparation::Preparation;
use super::result::AnyResult;
use super::{
    Axis, Choices, Coverage, Declared, Experiment, Inputs, Lineup, Material, Measured, Named,
    NamedFrame, Portion, Results, Scope, Settings, Side, Step,
};
use crate::backend::Capabilities;
use crate::document::Block;
use crate::document::plot::Plot;
use crate::input::tasks::TaskSource;
use anyhow::Result;

pub struct TaskAxis;

impl Axis for TaskAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        flags::typed(choices)
    }

    fn clashing_flag(
        &self,
        choices: &Choices,
        ours: &Settings,
        fixed: &Settings,
    ) -> Option<&'static str> {
        let ours = &ours.of_axes.task;
        let is_other =
            choices.of_axes.task.items.is_some() && ours.items != fixed.of_axes.task.items;
        is_other.then_some("--items")
    }

    fn uses_template(&self, inputs: &Inputs, settings: &Settings) -> bool {
        let tasks = &inputs.of_axes.tasks;
        let has_written = tasks.is_empty() || !tasks.iter().all(TaskSource::is_multiple_choice);
        has_written && !settings.raw
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        preparing::prepare(preparation)
    }

    fn adopt(
        &self,
        saved: &Material,
        material: &mut Material,
        _: &Settings,
        _: &str,
    ) -> Vec<String> {
        material.tasks = saved.tasks.clone();
        Vec::new()
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        work::portions(&material.tasks, settings)
    }

    fn obstacle(&self, side: Capabilities, material: &Material) -> Option<&'static str> {
        let has_choices = material.tasks.tasks.iter().any(Task::is_multiple_choice);
        (has_choices && !side.scores_texts).then_some(
            "multiple choice takes the log-probability of a given text, which it does not give; \
             use tasks with written answers",
        )
    }

    fn is_covered(&self, coverage: Coverage) -> bool {
        coverage.items > 0
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        work::steps(side, experiment)
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        results.task = summary::summarise(measured)?;
        Ok(())
    }

    fn doubts_about_reference(&self, _: &Measured, candidates: &[&Results]) -> Result<Vec<String>> {
        let furthest = candidates.iter().filter_map(|results| results.task.ran());
        let furthest = furthest.max_by_key(|found| found.items());
        Ok(furthest.map_or_else(Vec::new, Tasks::doubts_about_reference))
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.task
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.task
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn unjudged_advice(&self, _: &[&Results]) -> Option<&'static str> {
        Some("the tasks (add --max-accuracy-drop)")
    }

    fn summary(&self, lineup: &Lineup) -> Vec<Block> {
        sections::summary(lineup)
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        sections::scope(scope)
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        Vec::from_iter(sections::changes(lineup))
    }

    fn frames(&self, sides: &[Named]) -> Result<Vec<NamedFrame>> {
        Ok(vec![
            sections::frame_of_tasks(sides)?,
            sections::frame_of_items(sides)?,
        ])
    }
}
