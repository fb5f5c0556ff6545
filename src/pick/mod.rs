//! The smallest variant under a KLD, or the most faithful under a memory, measuring no more than
//! it takes.

mod paste;
mod search;
mod sizing;
#[cfg(test)]
mod tests;

pub use paste::Program;
pub use sizing::Budget;

use crate::axis::Coverage;
use crate::record::{Candidate, Outcome, PickVerdict, Record, Verdict};
use crate::run::Run;
use crate::verdict::{Criterion, Limit};
use anyhow::Result;
use search::Search;

/// The K and V types that are tried unless others are given.
pub const USUAL_CACHES: [[&str; 2]; 8] = [
    ["f16", "f16"],
    ["q8_0", "q8_0"],
    ["q8_0", "q5_1"],
    ["q8_0", "q4_0"],
    ["q5_1", "q5_1"],
    ["q5_0", "q5_0"],
    ["q4_1", "q4_1"],
    ["q4_0", "q4_0"],
];

/// A context this many times deeper than any measured deserves a warning.
const FAR_BEYOND: usize = 4;

/// What is to be chosen.
#[derive(Clone, Copy)]
pub struct Goal {
    /// With it, the smallest variant wins; without, the most faithful.
    pub max_kld: Option<f64>,
    pub budget: Budget,
    pub early_stop: bool,
    /// What will run the choice.
    pub program: Program,
}

/// What a search came to.
struct Found {
    choice: Option<Candidate>,
    /// The labels of cells that might have won with more chunks.
    undecided: Vec<String>,
    reason: String,
}

impl Found {
    fn nothing(reason: String) -> Self {
        Self {
            choice: None,
            undecided: Vec::new(),
            reason,
        }
    }
}

/// The run's record, with the choice as its verdict.
pub fn pick(run: &mut Run, goal: Goal) -> Result<Record> {
    let at_ctx = run.settings().at_ctx;
    let cells = run.cells();
    let limit = goal.max_kld.map(|value| Limit {
        criterion: Criterion::MEAN_KLD,
        value,
    });
    let mut search = Search {
        looks: run.looks(goal.early_stop),
        run,
    };
    let described = search.measure(&cells, Coverage::default())?;
    goal.budget.check_applies(&described)?;
    let fitting = sizing::smallest_first(&described, goal.budget, at_ctx);
    let found = match (fitting, limit) {
        (Err(why_none), _) => Found::nothing(why_none),
        (Ok(fitting), Some(limit)) => search.smallest_under(limit, &fitting)?,
        (Ok(fitting), None) => search.most_faithful(fitting)?,
    };
    if let Some(choice) = &found.choice
        && let Some(cell) = described.iter().position(|cell| cell.name == choice.name)
    {
        run.keep_weights(cell)?;
    }
    let mut record = run.record()?;
    record.warnings.extend(warning_of_depth(&record));
    if let Some(choice) = &found.choice {
        record.warnings.extend(warning_of_abort(&record, choice));
    }
    record
        .warnings
        .extend(limit.and_then(|limit| limit.warning_if_below_floor(record.floor.as_ref())));
    record.verdict = Some(Verdict::Pick(verdict(found, goal.program, at_ctx)));
    Ok(record)
}

fn verdict(found: Found, program: Program, at_ctx: usize) -> PickVerdict {
    let Found {
        choice,
        undecided,
        mut reason,
    } = found;
    if let Some(memory) = choice
        .as_ref()
        .and_then(|choice| sizing::in_words(choice, at_ctx))
    {
        reason += &format!("; it takes {memory}");
    }
    let outcome = match choice {
        Some(_) => Outcome::Pass,
        None if undecided.is_empty() => Outcome::Fail,
        None => Outcome::Inconclusive,
    };
    PickVerdict {
        label: choice.as_ref().map(|choice| choice.label.to_string()),
        outcome,
        reason,
        undecided,
        settings: choice.and_then(|choice| program.settings(&choice.effective?, at_ctx)),
    }
}

fn warning_of_depth(record: &Record) -> Option<String> {
    let at_ctx = record.settings.at_ctx;
    let depth = record.klds().map(|kld| kld.depth[1]).max()?;
    // The last scored position predicts the chunk's last token, and positions start at 0.
    let measured_ctx = depth + 2;
    (at_ctx > FAR_BEYOND * measured_ctx).then(|| {
        format!(
            "the choice is for {at_ctx} tokens, but KLD was measured only to a depth of {depth}; \
             damage can grow with depth, so check it with --depth"
        )
    })
}

/// refract itself runs this case only because it enlarges the scheduler's table.
fn warning_of_abort(record: &Record, choice: &Candidate) -> Option<String> {
    let effective = choice.effective.as_ref()?;
    let model = record.provenance.model_under_test();
    let is_rotated = effective.k_rotated? && effective.v_rotated?;
    let is_for_refract = effective.spec.variant()?.placement.ram.is_some();
    (model.architecture == "granitemoe" && is_rotated && !is_for_refract).then(|| {
        "llama.cpp's own builds can abort on a Granite MoE whose K and V are both quantized and \
         rotated; if yours does, pick again with --ctv f16"
            .into()
    })
}
