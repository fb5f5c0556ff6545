//! The smallest variant under a KLD, or the most faithful under a memory, measuring no more than
//! it takes.

mod factors;
mod paste;
mod prediction;
mod search;
mod sizing;
mod smallest;
#[cfg(test)]
mod tests;

pub use paste::Program;
pub use sizing::Budget;

use crate::axis::Coverage;
use crate::record::{Candidate, Outcome, PickVerdict, Prediction, Record, Verdict};
use crate::run::Run;
use crate::verdict::{Criterion, Limit};
use anyhow::Result;
use prediction::Predictor;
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
    /// Whether cells may be ruled out without being measured.
    pub may_predict: bool,
    /// What will run the choice.
    pub program: Program,
}

/// What a search came to.
struct Found {
    choice: Option<usize>,
    /// The cells that might have won with more chunks.
    undecided: Vec<usize>,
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
    let (mut search, mut predictor) = Search::new(run, goal.may_predict);
    let described = search.measure(&cells, Coverage::default())?;
    goal.budget.check_applies(&described)?;
    let fitting = sizing::smallest_first(&described, goal.budget, at_ctx);
    let found = match (fitting, limit) {
        (Err(why_none), _) => Found::nothing(why_none),
        (Ok(fitting), Some(limit)) => {
            search.smallest_under(limit.value, &fitting, &mut predictor)?
        }
        (Ok(fitting), None) => search.most_faithful(&fitting, &mut predictor)?,
    };
    if let Some(cell) = found.choice {
        run.keep_weights(cell)?;
    }
    let mut record = run.record()?;
    record.warnings.extend(warning_of_depth(&record));
    if let Some(cell) = found.choice {
        record
            .warnings
            .extend(warning_of_abort(&record, &record.candidates[cell]));
    }
    record
        .warnings
        .extend(limit.and_then(|limit| limit.warning_if_below_floor(record.floor.as_ref())));
    record.verdict = Some(Verdict::Pick(verdict(
        found,
        &predictor,
        &record,
        goal.program,
    )));
    drop_unsound_factors(&mut record, cells.len());
    Ok(record)
}

/// Nobody asked for the cells after the grid's, so the run does not break with one of them.
fn drop_unsound_factors(record: &mut Record, cells_of_grid: usize) {
    for factor in record.candidates.split_off(cells_of_grid) {
        if factor.is_ok() {
            record.candidates.push(factor);
        } else {
            record.warnings.push(format!(
                "nothing was predicted from {}, which did not run: {}",
                factor.name,
                factor.reason_or_nothing()
            ));
        }
    }
}

fn verdict(found: Found, predictor: &Predictor, record: &Record, program: Program) -> PickVerdict {
    let at_ctx = record.settings.at_ctx;
    let label_of = |cell: usize| record.candidates[cell].label.to_string();
    let choice = found.choice.map(|cell| &record.candidates[cell]);
    let undecided = Vec::from_iter(found.undecided.into_iter().map(label_of));
    let mut reason = found.reason;
    if let Some(memory) = choice.and_then(|choice| sizing::in_words(choice, at_ctx)) {
        reason += &format!("; it takes {memory}");
    }
    let ruled_out = predictor.ruled_out.iter();
    let unmeasured = ruled_out.filter(|ruled| record.candidates[ruled.cell].kld().is_none());
    let predicted = unmeasured.map(|ruled| Prediction {
        label: label_of(ruled.cell),
        kld: ruled.kld,
    });
    let outcome = match choice {
        Some(_) => Outcome::Pass,
        None if undecided.is_empty() => Outcome::Fail,
        None => Outcome::Inconclusive,
    };
    PickVerdict {
        label: found.choice.map(label_of),
        predicted: predicted.collect(),
        damage_added_up: predictor.adds_up,
        outcome,
        reason,
        undecided,
        settings: choice.and_then(|choice| program.settings(choice.effective.as_ref()?, at_ctx)),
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
