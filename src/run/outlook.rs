//! What a run is going to cost, told before it runs.

use super::failures::Loss;
use super::job::Operation;
use super::schedule::Scheduled;
use super::{Run, roles};
use crate::axis::{AxisName, Coverage, Role, Step};
use crate::backend::{BackendKind, Content, Traffic};
use crate::wording::size;
use anyhow::Result;
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};

/// About what one compared position takes in the store.
const COMPARISON_BYTES: u64 = 190;

/// What a run would do for one variant.
#[derive(Serialize)]
pub struct Outlook {
    pub name: String,
    /// Why it cannot run.
    pub unsupported: Option<String>,
    /// Its measurements.
    pub tasks: usize,
    /// Those of them that the store has.
    pub stored: usize,
    /// For the others, and for weights that are still to be made or downloaded.
    pub disk_bytes: u64,
    /// At its peak, if it has to run and that is known ahead.
    pub memory_bytes: Option<u64>,
    /// What a server would be asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
}

impl Run {
    pub fn outlook(&self) -> Vec<Outlook> {
        let mut counted_weights = HashSet::new();
        let mut outlooks = Vec::new();
        for role in roles(&self.cells()) {
            let schedule = self.schedule(role, self.full_coverage());
            let unsupported = self.plan.refusal(role).cloned();
            if schedule.is_empty() && unsupported.is_none() {
                continue;
            }
            let missing = self.missing(role);
            let mut disk_bytes = self.bytes_of_results(&missing);
            if let Some(Scheduled { variant, .. }) = missing.first()
                && counted_weights.insert(&variant.weights.identity)
            {
                disk_bytes += self.bytes_of_weights(role);
            }
            outlooks.push(Outlook {
                name: self.plan.name_of(role),
                unsupported,
                tasks: schedule.len(),
                stored: schedule.len() - missing.len(),
                disk_bytes,
                memory_bytes: self.memory_of(role),
                traffic: self.traffic_of(&missing),
            });
        }
        outlooks
    }

    fn traffic_of(&self, measurements: &[Scheduled]) -> Option<Traffic> {
        let traffic = |scheduled: &Scheduled| {
            scheduled
                .variant
                .backend
                .driver()
                .traffic(self.content_of(scheduled))
        };
        measurements
            .iter()
            .filter_map(traffic)
            .reduce(|total, more| total + more)
    }

    /// Of all that a side may be asked to measure, what the store lacks.
    pub(super) fn missing(&self, role: Role) -> Vec<Scheduled<'_>> {
        self.missing_within(role, self.full_coverage())
    }

    pub(super) fn missing_within(&self, role: Role, coverage: Coverage) -> Vec<Scheduled<'_>> {
        let mut schedule = self.schedule(role, coverage);
        schedule.retain(|scheduled| !self.store.has(&scheduled.measurement.key));
        schedule
    }

    pub(super) fn bytes_of_results(&self, measurements: &[Scheduled]) -> u64 {
        let sizes = measurements.iter();
        sizes.map(|scheduled| self.bytes_to_store(scheduled)).sum()
    }

    /// What one of the reference's steps takes in the store, or in a file.
    pub(super) fn recorded_bytes(&self, step: &Step) -> u64 {
        self.bytes_to_record(&self.experiment.portion(step.portion).content)
    }

    fn bytes_to_record(&self, content: &Content) -> u64 {
        let settings = self.settings();
        let vocabulary = self.plan.reference_model.vocabulary().len();
        let reference = self.plan.resolved(Role::Reference);
        // What is imported from a reference file takes as much as the linked llama.cpp records.
        let driver = reference
            .map_or(BackendKind::Native, |side| side.backend)
            .driver();
        driver.recorded_bytes(content, vocabulary, settings.exact)
    }

    pub(super) fn content_of(&self, scheduled: &Scheduled) -> Option<&Content> {
        let place = scheduled.measurement.operation.portion()?;
        Some(&self.experiment.portions()[place].content)
    }

    fn bytes_to_store(&self, scheduled: &Scheduled) -> u64 {
        let Some(content) = self.content_of(scheduled) else {
            return 0;
        };
        if let Operation::Record { .. } = scheduled.measurement.operation {
            return self.bytes_to_record(content);
        }
        content.compared_positions() as u64 * COMPARISON_BYTES
    }

    /// For a variant under a RAM budget: how much each axis will make it read.
    pub(super) fn forecast_of_reads(&self, role: Role) -> Result<Option<String>> {
        let described = self.described(role)?;
        let Some(per_batch) = described.and_then(|described| described.description.streamed_bytes)
        else {
            return Ok(None);
        };
        let mut reads = Vec::new();
        for (axis, batches) in self.batches_by_axis(role) {
            reads.push(format!(
                "{} for {}",
                size(per_batch * batches as u64),
                axis.name()
            ));
        }
        Ok(Some(format!(
            "once loaded, {} will read about {}",
            self.plan.name_of(role),
            reads.join(", ")
        )))
    }

    fn batches_by_axis(&self, role: Role) -> BTreeMap<AxisName, usize> {
        let mut batches = BTreeMap::new();
        for scheduled in self.schedule(role, self.full_coverage()) {
            let (Loss::Axis(axis), Some(content)) = (scheduled.part, self.content_of(&scheduled))
            else {
                continue;
            };
            let micro_batch = scheduled.variant.variant.micro_batch();
            let lengths = content.prefill_lengths().into_iter();
            let prefills: usize = lengths.map(|length| length.div_ceil(micro_batch)).sum();
            *batches.entry(axis).or_default() += prefills + content.decode_steps();
        }
        batches
    }
}
