//! Checks that a backend repeats itself, and that it tells a bad variant from the reference.

use super::{Asked, Run, locate_model};
use crate::axis::{Choices, ChunkCount};
use crate::backend::{BackendOptions, Fact};
use crate::interrupt;
use crate::llama::compatibility;
use crate::model::ModelFile;
use crate::model::tiny::Tiny;
use crate::record::{Candidate, Record};
use crate::spec::Variant;
use crate::wording::significant;
use anyhow::{Context, Result};
use serde::Serialize;

/// llama-perplexity's base file rounds, so even the reference reads a little above 0 against it.
const MOST_SELF_KLD: f64 = 5e-5;
const PROMPTS: usize = 2;
const IF_UNSTEADY: &str =
    "this build does not repeat itself; try it on the CPU with -ngl 0, and on one thread";

/// What a self-test found.
pub struct Selftest {
    pub facts: Vec<Fact>,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub passed: bool,
    /// What was found, and what to do if it failed.
    pub text: String,
}

impl Check {
    fn new(passed: bool, found: String, remedy: &str) -> Self {
        let text = if passed {
            found
        } else {
            format!("{found}; {remedy}")
        };
        Self { passed, text }
    }
}

impl Selftest {
    /// Without a `model`, on a tiny one. `ask` gives what the command's other flags ask for.
    ///
    /// Whatever goes wrong with the backend is a failed check, not an error.
    pub fn run(
        model: Option<&str>,
        backend: &BackendOptions,
        ask: impl FnOnce() -> Result<Asked>,
    ) -> Result<Self> {
        let chosen = backend.choose(&[], &[])?;
        if model.is_some() {
            locate_model(model)?;
        }
        let mut facts = vec![Fact::new("backend", chosen.kind.name())];
        let survey_and_run = || {
            let driver = chosen.kind.driver();
            let mut variant = Variant::default();
            variant.source.bin = chosen.bin_dir;
            facts.extend(driver.survey(&driver.find(&variant)?)?);
            checks_of(&short_run(model, ask()?)?)
        };
        let checks = survey_and_run().unwrap_or_else(|error| {
            vec![Check {
                passed: false,
                text: format!("{error:#}"),
            }]
        });
        interrupt::check()?;
        Ok(Self { facts, checks })
    }

    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}

/// Its candidates are the reference itself and a variant that is known to be bad.
fn short_run(model: Option<&str>, mut asked: Asked) -> Result<Record> {
    let folder = tempfile::tempdir()?;
    asked.model = Some(match model {
        Some(model) => model.into(),
        None => Tiny::default()
            .write(folder.path(), "tiny")?
            .to_string_lossy()
            .into(),
    });
    asked.choices = Choices {
        chunks: Some(ChunkCount::AtMost(2)),
        ctx: Some(256),
        at_ctx: Some(256),
        n_predict: Some(8),
        raw: true,
        ..Choices::default()
    };
    asked.inputs.prompts.truncate(PROMPTS);
    let request = asked.into_request(vec![Variant::default()], None)?;
    let bad = known_bad(&request.model)?;
    let mut run = Run::start(request.for_repeating())?;
    run.add_cell(bad)?;
    run.measure_all()
}

/// Not every model can have a quantized cache.
fn known_bad(model: &ModelFile) -> Result<Variant> {
    let coarse_cache = Variant::default().with_cache_types("q4_0", "q4_0");
    match compatibility::check(model, &coarse_cache) {
        Ok(()) => Ok(coarse_cache),
        Err(_) => "quant=q2_k".parse(),
    }
}

fn mean_kld(cell: &Candidate) -> Result<f64> {
    let kld = cell
        .mean_kld()
        .with_context(|| format!("{} did not run: {}", cell.name, cell.reason_or_nothing()))?;
    Ok(kld.value)
}

fn checks_of(record: &Record) -> Result<Vec<Check>> {
    let itself = &record.candidates[0];
    let bad = &record.candidates[1];
    let own_kld = mean_kld(itself)?;
    let bad_kld = mean_kld(bad)?;
    let answers_match = itself
        .results
        .trajectory
        .ok()
        .is_some_and(|trajectory| trajectory.score.value == 100.0);
    let answers = if answers_match {
        "the same"
    } else {
        "different"
    };
    Ok(vec![
        Check::new(
            own_kld.abs() <= MOST_SELF_KLD,
            format!(
                "the reference against itself has a mean KLD of {}",
                significant(own_kld, 3)
            ),
            IF_UNSTEADY,
        ),
        Check::new(
            answers_match,
            format!("the reference gives {answers} answers twice"),
            IF_UNSTEADY,
        ),
        Check::new(
            bad_kld > 2.0 * MOST_SELF_KLD,
            format!(
                "a cache that is known to be coarse shows it, with a mean KLD of {}",
                significant(bad_kld, 3)
            ),
            "the build seems to ignore the setting; check its log with -v",
        ),
    ])
}
