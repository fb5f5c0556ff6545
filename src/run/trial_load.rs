//! llama.cpp aborts on some headers. A command that loads a model itself lets a worker try it first.

use super::executor::{self, Ending, Failure};
use super::job::Job;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;

/// Refuses a model that crashes llama.cpp. Whatever it refuses politely is left to the real load.
pub fn check(model: &ModelFile, variant: &Variant) -> Result<()> {
    let job = Job::TryLoading {
        model: model.path().into(),
        variant: Box::new(variant.clone()),
    };
    let file = tempfile::NamedTempFile::new()?;
    match executor::run_here(&job, file.path(), |_| {})? {
        Some(failure) if matches!(failure.ending, Ending::Crashed | Ending::OutOfMemory) => {
            Err(refusal(model, &failure))
        }
        _ => Ok(()),
    }
}

pub(super) fn refusal(model: &ModelFile, failure: &Failure) -> anyhow::Error {
    anyhow::anyhow!(
        "llama.cpp crashes on the header of {} ({}); download or convert the model again",
        model.path().display(),
        failure.reason
    )
}
