//! Reusing and restoring a KV cache, each against computing it afresh.

use crate::bench::{Bench, DENSE, MIB, MOE, number};
use crate::ratio::Target::{self, AtLeast};
use crate::ratio::{Timed, print_ratio, timed};
use anyhow::{Result, ensure};
use refract::internals::axis::needle::{self, NeedleGrid, Trial, haystack};
use refract::internals::backend::native::shapes;
use refract::internals::backend::native::stems::{Reuse, continue_all};
use refract::internals::llama::{Context, Model};
use refract::internals::spec::Variant;
use serde_json::Value;
use std::rc::Rc;
use std::time::Instant;

const HAYSTACK_TOKENS: usize = 4096;

/// Gives the answers, and prints the time of each trial.
fn run_trials(
    bench: &Bench,
    model: &Rc<Model>,
    trials: &[Trial],
    reuse: Reuse,
) -> Result<Timed<Value>> {
    let stems = needle::stems(trials);
    let shape = shapes::of_stems(&stems, bench.threads);
    let mut context = Context::new(model, &Variant::default(), shape)?;
    let label = if reuse == Reuse::SharedStart {
        "reused"
    } else {
        "afresh"
    };
    let mut trial_started = Instant::now();
    let mut print_trial = |_| {
        let seconds = trial_started.elapsed().as_secs_f64();
        trial_started = Instant::now();
        println!("    {label} trial: {seconds:.1} s");
    };
    timed(|| {
        let attempts = continue_all(&mut context, &stems, reuse, &mut print_trial)?;
        Ok(serde_json::to_value(attempts)?)
    })
}

/// Needle trials that share the start of their haystack.
pub fn needle(bench: &Bench) -> Result<()> {
    let grid = NeedleGrid {
        lengths: vec![HAYSTACK_TOKENS],
        depths_pct: vec![10.0, 50.0, 90.0],
        trials: 3,
    };
    let model = Model::open(&bench.model(DENSE, None)?, &Variant::default())?;
    let trials = haystack::trials(None, model.vocab(), None, &grid, 42)?.concat();
    let reused = run_trials(bench, &model, &trials, Reuse::SharedStart)?;
    let afresh = run_trials(bench, &model, &trials, Reuse::Nothing)?;
    ensure!(reused.value == afresh.value, "reuse changed an answer");
    print_ratio(
        "afresh over reused, s",
        afresh.seconds,
        reused.seconds,
        AtLeast(1.25),
    );
    Ok(())
}

/// The time to the first token after a prompt of `length` tokens, cold and from a saved state.
fn first_token(
    bench: &Bench,
    model: &str,
    length: usize,
    runs: usize,
    target: Target,
) -> Result<()> {
    let model = bench.model(model, None)?;
    let ran = bench.ours(&format!(
        "kv ttft -m {:?} --lengths {length} --runs {runs} --json",
        model.path()
    ))?;
    let row = &ran.json["rows"][0];
    let state_mib = number(&row["state_bytes"])? / MIB;
    let cold_ms = number(&row["cold_ms"])?;
    let restored_ms = number(&row["restored_ms"])?;
    let label = format!("cold over restored at {length} tokens and {state_mib:.0} MiB, ms");
    print_ratio(&label, cold_ms, restored_ms, target);
    Ok(())
}

/// Restoring a dense model's state.
pub fn restore(bench: &Bench) -> Result<()> {
    first_token(bench, DENSE, 2048, 3, AtLeast(50.0))?;
    first_token(bench, DENSE, 7900, 1, AtLeast(150.0))
}

/// Restoring the state of a mixture of experts.
pub fn restore_moe(bench: &Bench) -> Result<()> {
    first_token(bench, MOE, 16_384, 1, AtLeast(150.0))
}
