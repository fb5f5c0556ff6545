//! The axis's figures, and where each appears. Each task is shown, and judged, by itself too.

use super::record::TaskResult;
use crate::axis::{
    Bound, Column, Declared, Evidence, Figure, FigureKind, LimitKind, Limitable, Results, Terms,
};
use crate::document::ONE_DECIMAL;
use crate::stats::Estimate;
use crate::stats::paired::{Flips, Rate};
use crate::stats::sequential::{ITEM_LOOKS, Scale};

pub static DECLARED: Declared = Declared {
    subject: "right answers",
    figures: &[ITEM_COUNT, CHANGE, FLIPS],
    rows: &[],
    columns: &[Column::new("Flipped\nanswers %", FLIPS, ONE_DECIMAL)],
    limitable: &[DROP_LIMIT, FLIPS_LIMIT],
    score: None,
    has_widened_score: false,
    symptom: "The tasks suffer most: answers that were right are now wrong.",
};

const ITEM_COUNT: Figure = Figure {
    name: "task_items",
    kind: FigureKind::Count,
    read: |results| Some(Estimate::bare(results.task.ok()?.pooled()?.pairs as f64)),
};
const CHANGE: Figure = Figure::estimate("accuracy_change_pct", |results| {
    Some(results.task.ok()?.pooled()?.change_pct)
});
pub const FLIPS: Figure = Figure::estimate("flips_pct", |results| {
    Some(results.task.ok()?.pooled()?.flips_pct)
});

const DROP_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "accuracy_drop",
        flag: "max-accuracy-drop",
        help: "Points of accuracy lost, on each task",
        name: "accuracy drop (points)",
        bound: Bound::AtMostOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| on_each_task(results, Rate::Drop),
};

const FLIPS_LIMIT: Limitable = Limitable {
    terms: Terms {
        id: "flips",
        flag: "max-flips",
        help: "Percentage of answers that turn wrong or right, on each task",
        name: "flipped answers (%)",
        bound: Bound::AtMostOutOf100,
    },
    kind: LimitKind::Mean,
    evidence: |results, _| on_each_task(results, Rate::Flipped),
};

fn on_each_task(results: &Results, rate_of: fn(Flips) -> Rate) -> Vec<Evidence> {
    let tasks = results
        .task
        .ran()
        .into_iter()
        .flat_map(|found| &found.tasks);
    let evidence_of = |task: &TaskResult| {
        let rate = rate_of(task.accuracy.flips());
        on_items(task, rate, task.has_equal_log_probs())
    };
    tasks.map(evidence_of).collect()
}

/// For a rate over a task's items. Where nothing at all differs, no further item could flip.
pub(super) fn on_items(task: &TaskResult, rate: Rate, is_unchanged: bool) -> Evidence {
    let items = rate.flips().items;
    let uninformative = |reason| format!("the task is uninformative: {reason}");
    let mut evidence = Evidence {
        withheld: task.reason.as_ref().map(uninformative),
        task: Some(task.name.clone()),
        error_rate: ITEM_LOOKS.error_rate(task.items, task.items_planned),
        ..Evidence::of_all(rate.estimate(), items, "items", Scale::Linear)
    };
    if is_unchanged {
        evidence.estimate = evidence.estimate.map(|_| 0.0);
    } else {
        evidence.rate = Some(rate);
    }
    evidence
}
