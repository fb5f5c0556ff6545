//! Comparing two runs' answers on the items that both ran.

use super::TaskSet;
use super::declared::on_items;
use super::record::{Grade, ItemValues, TaskResult, Tasks};
use crate::axis::Evidence;
use crate::stats::paired::{Flips, Rate, Rightness};
use std::collections::{HashMap, HashSet};

/// The hashes of a run's items.
pub struct ItemSet<'a>(HashSet<&'a str>);

impl<'a> ItemSet<'a> {
    pub fn planned(set: &'a TaskSet) -> Self {
        let items = set.tasks.iter().flat_map(|task| &task.items);
        Self(items.map(|item| item.hash.as_str()).collect())
    }

    pub fn answered(found: &'a Tasks) -> Self {
        let items = found.tasks.iter().flat_map(|task| &task.per_item);
        Self(items.map(|item| item.hash.as_str()).collect())
    }

    /// The tasks of another run of which it has no item.
    pub fn lacks<'b>(&self, other: &'b Tasks) -> Vec<&'b str> {
        let is_ours = |item: &ItemValues| self.0.contains(item.hash.as_str());
        let lacking = other
            .tasks
            .iter()
            .filter(|task| !task.per_item.iter().any(is_ours));
        lacking.map(|task| task.name.as_str()).collect()
    }
}

/// For each of the `new` tasks that shares items with the `old`: the accuracy lost since.
/// `is_rerun` says that both come from the same weights, settings, build and device.
pub fn regressions(new: &Tasks, old: &Tasks, is_rerun: bool) -> Vec<Evidence> {
    let old_items = old.tasks.iter().flat_map(|task| &task.per_item);
    let by_hash: HashMap<&str, &ItemValues> =
        old_items.map(|item| (item.hash.as_str(), item)).collect();
    new.tasks
        .iter()
        .filter_map(|task| regression(task, &by_hash, is_rerun))
        .collect()
}

fn regression(
    task: &TaskResult,
    old_items: &HashMap<&str, &ItemValues>,
    is_rerun: bool,
) -> Option<Evidence> {
    let mut pairs = Vec::new();
    let mut is_unchanged = true;
    for new in &task.per_item {
        let Some(old) = old_items.get(new.hash.as_str()) else {
            continue;
        };
        // Equal texts alone may be luck, since damage flips only a few answers.
        is_unchanged &= is_same_response(new, old) && (is_rerun || !new.log_probs.is_empty());
        pairs.push(Rightness {
            before: old.grade == Grade::Right,
            after: new.grade == Grade::Right,
        });
    }
    if pairs.is_empty() {
        return None;
    }
    Some(on_items(task, Rate::Drop(Flips::of(pairs)), is_unchanged))
}

fn is_same_response(new: &ItemValues, old: &ItemValues) -> bool {
    // A choice has its texts only if it flipped, which depends on the reference too.
    let written = |item: &ItemValues| {
        let texts = item.texts.as_ref().filter(|_| item.label.is_none());
        texts.map(|texts| texts.answer.clone())
    };
    new.grade == old.grade && new.log_probs == old.log_probs && written(new) == written(old)
}
