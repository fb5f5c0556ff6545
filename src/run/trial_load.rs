//! llama.cpp aborts on some headers. A command that loads a model itself lets a worker try it
//! first.

use super::executor::{Ending, Failure, local};
use super::job::Job;
use crate::llama::{Context, Load, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, anyhow};
use std::path::Path;

/// Refuses a model that crashes llama.cpp. Whatever it refuses politely is left to the real load.
pub fn check(model: &ModelFile, variant: &Variant) -> Result<()> {
    let job = Job::TryLoading {
        model: model.path().into(),
        variant: Box::new(variant.clone()),
    };
    let job_file = tempfile::NamedTempFile::new()?;
    match local::run(&job, job_file.path(), |_| {})? {
        Some(failure) if matches!(failure.ending, Ending::Crashed | Ending::OutOfMemory) => {
            Err(refusal(model, &failure))
        }
        _ => Ok(()),
    }
}

pub(super) fn refusal(model: &ModelFile, failure: &Failure) -> anyhow::Error {
    anyhow!(
        "llama.cpp crashes on the header of {} ({}); download or convert the model again",
        model.path().display(),
        failure.reason
    )
}

/// The worker's side.
pub(super) fn carry_out(path: &Path, variant: &Variant) -> Result<()> {
    let model = Model::load(path, variant, Load::Simulated)?;
    model.vocab().prompt("A short text.\n")?;
    Context::new(&model, variant, Shape::single(256, 1, 1))?;
    Ok(())
}
