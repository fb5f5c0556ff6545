//! What `/status` reports.

use super::job::Job;
use crate::generate::Generated;
use crate::llama::pager::{self, Counts};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::wording::without_home;
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Serialize)]
struct Status {
    model: String,
    variant: String,
    context_tokens: usize,
    ram_budget_bytes: Option<u64>,
    /// Choices whose client was still there when they ended.
    completions: u64,
    /// Choices whose client had left.
    cancelled: u64,
    /// Summed over all choices. `None` for a model that is not paged.
    pager: Option<Counts>,
}

/// The server's status, which the model's thread updates and the HTTP thread reads.
#[derive(Clone)]
pub struct SharedStatus {
    status: Arc<Mutex<Status>>,
}

impl SharedStatus {
    /// The status of a server that has answered nothing yet.
    pub fn new(file: &ModelFile, variant: &Variant, context_tokens: usize) -> Self {
        let ram_budget_bytes = variant.placement.ram;
        let status = Status {
            model: file.name(),
            variant: without_home(&variant.to_string()),
            context_tokens,
            ram_budget_bytes,
            completions: 0,
            cancelled: 0,
            pager: ram_budget_bytes.is_some().then(Counts::default),
        };
        Self {
            status: Arc::new(Mutex::new(status)),
        }
    }

    pub fn model_name(&self) -> String {
        self.lock().model.clone()
    }

    /// Counts a choice of `job` that has ended.
    pub fn count(&self, job: &Job, generated: &Generated) {
        let mut status = self.lock();
        let earlier_counts = status.pager.unwrap_or_default();
        status.pager = generated.pager.map(|counts| counts.plus(earlier_counts));
        if job.is_abandoned() {
            status.cancelled += 1;
        } else {
            status.completions += 1;
        }
    }

    /// The body of `/status`.
    pub fn to_json(&self) -> Value {
        let status = self.lock().clone();
        let mut body = json!(status);
        body["resident_bytes"] = pager::resident_bytes().into();
        body["hit_rate"] = status.pager.and_then(|counts| counts.hit_rate()).into();
        body
    }

    fn lock(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
