//! The smallest variant under a KLD, or the most faithful under a memory, measuring no more than
//! it takes.

mod depth;
mod factors;
mod longest;
pub mod paste;
mod prediction;
mod search;
mod sizing;
mod smallest;
#[cfg(test)]
mod tests;

pub use depth::{DeepRun, Measurer};
pub use paste::Program;
pub use sizing::Budget;

use crate::axis::Coverage;
use crate::record::{Candidate, LongestContext, Outcome, PickVerdict, Prediction, Record, Verdict};
use crate::run::Run;
use crate::verdict::{Criterion, Limit};
use anyhow::Result;
use depth::Confirmer;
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

/// What is to be chosen.
#[derive(Clone, Copy)]
pub struct Goal {
    /// With it, the smallest variant wins; without, the most faithful.
    pub max_kld: Option<f64>,
    pub budget: Budget,
    /// Whether the variant with the longest context wins instead.
    pub seeks_longest_context: bool,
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

/// The cells that fit.
struct Field {
    /// From the one that would be best to have, or why there is none.
    fitting: Result<Vec<usize>, String>,
    /// For each cell of the grid, the context at which it would be used.
    contexts: Vec<usize>,
}

/// These cells, once they have been brought at least this far.
fn measure(run: &mut Run, cells: &[usize], coverage: Coverage) -> Result<Vec<Candidate>> {
    run.measure(cells, coverage)?;
    cells.iter().map(|&cell| run.cell(cell)).collect()
}

fn describe(run: &mut Run, cells: &[usize]) -> Result<Vec<Candidate>> {
    measure(run, cells, Coverage::default())
}

impl Field {
    fn of(run: &mut Run, goal: Goal) -> Result<Self> {
        let cells = run.cells();
        if goal.seeks_longest_context {
            run.set_at_ctx(longest::STEP)?;
        }
        let at_ctx = run.settings().at_ctx;
        let described = describe(run, &cells)?;
        goal.budget.check_applies(&described)?;
        let mut fitting = sizing::smallest_first(&described, goal.budget, at_ctx);
        let mut contexts = vec![at_ctx; cells.len()];
        if goal.seeks_longest_context
            && let Ok(fitting) = &mut fitting
        {
            for &cell in fitting.iter() {
                contexts[cell] = longest::of_cell(run, cell, goal.budget)?;
            }
            fitting.sort_by_key(|&cell| std::cmp::Reverse(contexts[cell]));
            run.set_at_ctx(at_ctx)?;
        }
        Ok(Self { fitting, contexts })
    }

    fn search(
        &self,
        goal: Goal,
        trained_ctx: Option<usize>,
        search: &mut Search,
        predictor: &mut Predictor,
    ) -> Result<Found> {
        let fitting = match &self.fitting {
            Ok(fitting) => fitting,
            Err(why_none) => return Ok(Found::nothing(why_none.clone())),
        };
        let mut found = match goal.max_kld {
            Some(most) => search.smallest_under(most, fitting, predictor)?,
            None => {
                let longest = self.contexts[fitting[0]];
                let rivals = fitting.partition_point(|&cell| self.contexts[cell] == longest);
                search.most_faithful(&fitting[..rivals], predictor)?
            }
        };
        if let Some(cell) = found.choice.filter(|_| goal.seeks_longest_context) {
            let tokens = self.contexts[cell];
            found.reason = if trained_ctx.is_some_and(|trained| trained < tokens + longest::STEP) {
                format!("it fits the model's whole context of {tokens} tokens")
            } else {
                format!("its context of {tokens} tokens is the longest that fits")
            };
            found.reason.extend(
                goal.max_kld
                    .map(|most| format!(" with a mean KLD that is surely at most {most}")),
            );
        }
        Ok(found)
    }

    fn longest_contexts(&self, record: &Record) -> Vec<LongestContext> {
        let longest = |&cell: &usize| LongestContext {
            label: record.candidates[cell].label.to_string(),
            tokens: self.contexts[cell],
        };
        self.fitting.iter().flatten().map(longest).collect()
    }
}

/// The run's record, with the choice as its verdict. With `deep`, a choice for a long context is
/// checked there.
pub fn pick(run: &mut Run, goal: Goal, deep: Option<Measurer>) -> Result<Record> {
    let cells = run.cells();
    let trained_ctx = run.trained_ctx();
    let field = Field::of(run, goal)?;
    let (mut search, mut predictor) =
        Search::new(run, goal.may_predict, &field.contexts, Confirmer::new(deep));
    let found = field.search(goal, trained_ctx, &mut search, &mut predictor)?;
    let confirmer = search.confirmer;
    if let Some(cell) = found.choice {
        run.keep_weights(cell)?;
        if goal.seeks_longest_context {
            run.set_at_ctx(field.contexts[cell])?;
            describe(run, &run.cells())?;
        }
    }

    let mut record = run.record()?;
    confirmer.add_to(&mut record, found.choice);
    record
        .warnings
        .extend(warnings(&record, goal, found.choice));
    let mut verdict = verdict(found, &predictor, &record, goal);
    verdict.at_depth = confirmer.found;
    if goal.seeks_longest_context {
        verdict.longest_contexts = field.longest_contexts(&record);
    } else {
        verdict.too_large = goal
            .budget
            .too_large(&record.candidates[..cells.len()], record.settings.at_ctx);
    }
    record.verdict = Some(Verdict::Pick(verdict));
    drop_unsound_factors(&mut record, cells.len());
    Ok(record)
}

fn warnings(record: &Record, goal: Goal, choice: Option<usize>) -> Vec<String> {
    let limit = goal.max_kld.map(|value| Limit {
        criterion: Criterion::MEAN_KLD,
        value,
    });
    let of_abort = choice.and_then(|cell| warning_of_abort(record, &record.candidates[cell]));
    let of_floor = limit.and_then(|limit| limit.warning_if_below_floor(record.floor.as_ref()));
    of_abort.into_iter().chain(of_floor).collect()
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

fn verdict(found: Found, predictor: &Predictor, record: &Record, goal: Goal) -> PickVerdict {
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
        settings: choice.and_then(|choice| goal.program.settings(record, choice)),
        max_kld: goal.max_kld,
        max_memory_bytes: goal.budget.memory,
        max_vram_bytes: goal.budget.vram,
        too_large: Vec::new(),
        longest_contexts: Vec::new(),
        at_depth: Vec::new(),
    }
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
