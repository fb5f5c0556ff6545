//! What can be asked of a candidate's tasks.

use super::record::{ItemValues, Paired, TaskResult, TaskStatus, Tasks};
use super::sections;
use super::summary::ItemFigures;
use crate::axis::{AnswerPairs, Findings, Likeness, Protocol, Results, Tolerance, agree};
use crate::disk::digest;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;

impl Findings for Tasks {
    fn audit(&self, _: Option<&Results>, _: Protocol) -> Result<()> {
        ensure!(!self.tasks.is_empty(), "`task` has no tasks");
        self.tasks.iter().try_for_each(audit)
    }

    fn likeness(&self) -> Likeness {
        if self.tasks.iter().all(TaskResult::has_equal_log_probs) {
            return Likeness::SameLogits;
        }
        let mut items = self.tasks.iter().flat_map(|task| &task.per_item);
        if items.all(ItemValues::is_as_the_references) {
            Likeness::SameOutput
        } else {
            Likeness::Different
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(self)
    }

    fn answer_pairs(&self) -> Vec<AnswerPairs> {
        self.tasks.iter().map(sections::flipped_answers).collect()
    }
}

impl Tasks {
    /// Of all its tasks together.
    pub fn items(&self) -> usize {
        self.tasks.iter().map(|task| task.per_item.len()).sum()
    }

    /// Over the items of all its informative tasks.
    pub fn pooled(&self) -> Option<Paired> {
        let informative = self
            .tasks
            .iter()
            .filter(|task| task.status == TaskStatus::Ok);
        let items = informative.flat_map(|task| &task.per_item);
        Paired::of(items.map(ItemValues::rightness))
    }

    pub(super) fn doubts_about_reference(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for task in &self.tasks {
            if let Some(reason) = &task.reason {
                doubts.push(format!(
                    "the task {} is uninformative: {reason}; try more items, or an easier task",
                    task.name
                ));
            }
            if let Some(found) = &task.degeneration
                && 2 * (found.unfinished.reference - found.loops.reference) > found.answers
            {
                doubts.push(format!(
                    "on the task {}, {} of the reference's {} answers were cut off; raise --n-predict",
                    task.name, found.unfinished.reference, found.answers
                ));
            }
        }
        doubts
    }
}

impl TaskResult {
    /// Whether every item has log-probabilities, and all of them and all answers are the
    /// reference's to the last bit. That is no luck of the draw.
    pub(super) fn has_equal_log_probs(&self) -> bool {
        let mut items = self.per_item.iter();
        items.all(|item| !item.log_probs.is_empty() && item.is_as_the_references())
    }
}

impl ItemValues {
    fn is_as_the_references(&self) -> bool {
        let mut texts = self.texts.iter();
        self.log_probs == self.log_probs_reference
            && texts.all(|texts| texts.answer == texts.answer_reference)
    }
}

fn audit(task: &TaskResult) -> Result<()> {
    let items = &task.per_item;
    let distinct: HashSet<&str> = items.iter().map(|item| item.hash.as_str()).collect();
    ensure!(
        task.items == items.len()
            && distinct.len() == items.len()
            && task.items <= task.items_planned,
        "`task.items` differs"
    );
    ensure!(
        items.iter().all(ItemValues::is_graded_by_its_values),
        "a `grade` differs"
    );

    let expected = ItemFigures::of(items).context("a task has no items")?;
    ensure!(task.status == expected.status(), "`task.status` differs");
    audit_paired("task", Some(&task.accuracy), Some(&expected.accuracy))?;
    audit_paired(
        "acc_norm",
        task.acc_norm.as_ref(),
        expected.acc_norm.as_ref(),
    )?;
    audit_paired(
        "valid_json",
        task.valid_json.as_ref(),
        expected.valid_json.as_ref(),
    )?;
    agree(
        "log_prob_change",
        task.log_prob_change,
        expected.log_prob_change,
        Tolerance::EXACT,
    )
}

fn audit_paired(name: &str, stored: Option<&Paired>, expected: Option<&Paired>) -> Result<()> {
    let counts = |paired: &Paired| (paired.flips(), paired.right, paired.right_reference);
    ensure!(
        stored.map(counts) == expected.map(counts),
        "the counts of `{name}` differ"
    );
    let (Some(stored), Some(expected)) = (stored, expected) else {
        return Ok(());
    };

    let estimates = [
        ("accuracy_pct", stored.accuracy_pct, expected.accuracy_pct),
        (
            "accuracy_reference_pct",
            stored.accuracy_reference_pct,
            expected.accuracy_reference_pct,
        ),
        ("change_pct", stored.change_pct, expected.change_pct),
        ("flips_pct", stored.flips_pct, expected.flips_pct),
    ];
    for (field, stored, expected) in estimates {
        agree(
            &format!("{name}.{field}"),
            stored,
            expected,
            Tolerance::EXACT,
        )?;
    }
    Ok(())
}
