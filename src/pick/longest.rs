//! The longest context with which a cell keeps to a budget.

use super::Budget;
use crate::axis::Coverage;
use crate::run::Run;
use crate::spec::flag::MOST_TOKENS;
use anyhow::Result;

/// llama.cpp gives a cache its cells in steps of this many.
pub const STEP: usize = crate::llama::ROOM_STEP;
/// In steps: long enough to show how memory grows, and short enough to fit anywhere.
const SECOND_PROBE: usize = 8;

/// In tokens, and at most what the model was trained on. The cell must fit one [`STEP`]. It leaves
/// the run at another context.
pub fn of_cell(run: &mut Run, cell: usize, budget: Budget) -> Result<usize> {
    let most_tokens = run.trained_ctx().unwrap_or(MOST_TOKENS);
    let steps = last_to_fit(most_tokens / STEP, |steps| {
        run.set_at_ctx(steps * STEP)?;
        run.measure(&[cell], Coverage::default())?;
        Ok(budget.slack(&run.cell(cell)?, steps * STEP))
    })?;
    Ok(most_tokens.min(steps * STEP))
}

#[derive(Clone, Copy)]
struct Probe {
    steps: usize,
    slack: Option<f64>,
}

/// Memory is nearly linear in the context, so each probe goes where the last two point. None then
/// lies far beyond the budget, which a build's programs would really allocate.
fn last_to_fit(
    most: usize,
    mut slack_at: impl FnMut(usize) -> Result<Option<f64>>,
) -> Result<usize> {
    let mut fits = 1;
    let mut too_long = most + 1;
    let mut last = Probe {
        steps: fits,
        slack: slack_at(fits)?,
    };
    let mut guess = SECOND_PROBE;
    while fits + 1 < too_long {
        let steps = guess.clamp(fits + 1, too_long - 1);
        let probe = Probe {
            steps,
            slack: slack_at(steps)?,
        };
        if probe.slack.is_some_and(|slack| slack >= 0.0) {
            fits = steps;
        } else {
            too_long = steps;
        }
        guess = where_slack_ends(last, probe).unwrap_or(fits.midpoint(too_long));
        last = probe;
    }
    Ok(fits)
}

fn where_slack_ends(first: Probe, second: Probe) -> Option<usize> {
    let cost_of_step = (first.slack? - second.slack?) / (second.steps as f64 - first.steps as f64);
    (cost_of_step > 0.0).then_some((second.steps as f64 + second.slack? / cost_of_step) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(500))]

        #[test]
        fn it_finds_the_last_step_that_fits_in_few_probes(most in 1..600usize, budget in 11.0..9000.0, knee in 0.0..500.0) {
            let slack = |steps: usize| -> f64 { budget - 10.0 * steps as f64 - 3.0 * f64::max(steps as f64 - 1.0 - knee, 0.0) };
            let mut probes = 0;
            let found = last_to_fit(most, |steps| {
                probes += 1;
                Ok(Some(slack(steps)))
            });
            prop_assert_eq!(found.ok(), (1..=most).rfind(|&steps| slack(steps) >= 0.0));
            prop_assert!(probes <= 8, "{probes} probes");
        }
    }
}
