//! Stored measurements become the record.

use super::executor::Failure;
use super::failures::Loss;
use super::job::Operation;
use super::naming::FLOOR_NAME;
use super::schedule::speed_key;
use super::warnings::SideWarning;
use super::worker::DescribedVariant;
use super::{Executor, Run};
use crate::axis::{Measured, PROTOCOL, Role, Step};
use crate::backend::Speed;
use crate::record::{Candidate, Record, Reference, SCHEMA, Status};
use crate::spec::Variant;
use anyhow::Result;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;

/// Starts the reason of a side that is not at fault itself.
pub(super) const REFERENCE_FAILED: &str = "the reference failed";

impl Run {
    /// The run as far as it has been measured.
    pub fn record(&self) -> Result<Record> {
        let mut side_warnings = Vec::new();
        if let Some(described) = self.described(Role::Reference)? {
            side_warnings.extend(SideWarning::all(
                "the reference",
                described.description.warnings,
            ));
        }
        let floor = self.floor()?;
        let mut candidates = Vec::new();
        for (index, cell) in self.plan.cells.iter().enumerate() {
            let mut warnings = self.warnings_of_skipped_axes(index);
            let mut candidate = self.candidate(Role::Cell(index), &cell.variant, &mut warnings)?;
            if let Some(floor) = &floor {
                candidate.results.relate_to_floor(&floor.results);
            }
            side_warnings.extend(SideWarning::all(&candidate.name, warnings));
            candidates.push(candidate);
        }
        let warnings = self.warnings_for_record(&side_warnings, floor.as_ref(), &candidates)?;
        Ok(Record {
            schema: SCHEMA.into(),
            protocol: PROTOCOL,
            provenance: self.provenance()?,
            settings: self.settings().clone(),
            reference: self.reference()?,
            floor,
            candidates,
            verdict: None,
            quantize: None,
            warnings,
        })
    }

    /// One cell as far as it has been measured, without the floor beside it.
    pub fn cell(&self, cell: usize) -> Result<Candidate> {
        self.candidate(
            Role::Cell(cell),
            &self.plan.cells[cell].variant,
            &mut Vec::new(),
        )
    }

    fn if_stored<T: DeserializeOwned>(&self, key: Option<String>) -> Result<Option<T>> {
        match key {
            Some(key) if self.store.has(&key) => self.store.get(&key).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn described(&self, role: Role) -> Result<Option<DescribedVariant>> {
        let resolved = self.plan.resolved(role);
        match self.if_stored(resolved.map(|resolved| self.description_key(resolved)))? {
            Some(described) => Ok(Some(described)),
            None => self.if_stored(resolved.map(|resolved| self.outline_key(resolved))),
        }
    }

    /// Only where this run asked for it, so that a record does not depend on earlier runs.
    fn speed(&self, role: Role) -> Result<Option<Speed>> {
        if !self.coverage_of(role).speed {
            return Ok(None);
        }
        self.if_stored(self.plan.resolved(role).map(speed_key))
    }

    fn reference(&self) -> Result<Reference> {
        if let Some(file) = &self.request.reference_file {
            return Ok(file.reference());
        }
        let Candidate { label, name, .. } = Candidate::unmeasured(&self.request.reference);
        let described = self.described(Role::Reference)?;
        Ok(Reference {
            label,
            name,
            effective: described.and_then(|described| described.description.effective),
            speed: self.speed(Role::Reference)?,
        })
    }

    fn floor(&self) -> Result<Option<Candidate>> {
        if let Some(resolved) = self.plan.resolved(Role::Floor) {
            let micro_batch = resolved.variant.micro_batch();
            let variant = self
                .request
                .reference
                .with_micro_batch(micro_batch)
                .named(FLOOR_NAME);
            return self
                .candidate(Role::Floor, &variant, &mut Vec::new())
                .map(Some);
        }
        let saved = self
            .request
            .saved_record()
            .and_then(|record| record.floor.as_ref());
        Ok(match saved {
            Some(floor) if self.settings().floor => {
                Some(floor.restated(None, self.experiment.protocol()))
            }
            _ => None,
        })
    }

    fn candidate(
        &self,
        role: Role,
        variant: &Variant,
        warnings: &mut Vec<String>,
    ) -> Result<Candidate> {
        let mut candidate = Candidate::unmeasured(variant);
        if let Some(reason) = self.plan.refusal(role) {
            candidate.mark(Status::Unsupported, reason.clone());
            return Ok(candidate);
        }
        if let Some(DescribedVariant {
            description,
            ternary,
        }) = self.described(role)?
        {
            candidate.effective = description.effective;
            candidate.server = description.server;
            candidate.ternary = ternary;
            warnings.extend(description.warnings);
        }
        if let Some(failure) = self.failure_of_reference(Loss::Side) {
            mark_first(&mut candidate, failure);
            return Ok(candidate);
        }
        if let Some(failure) = self.failures.first(role) {
            mark_first(&mut candidate, failure.clone());
        }
        if candidate.status != Status::Unsupported {
            self.summarise_axes(role, &mut candidate);
        }
        if candidate.is_ok() {
            candidate.speed = self.speed(role)?;
            warnings.extend(self.read_stamps(role, &mut candidate)?);
        }
        candidate.add_composite(self.experiment.protocol());
        warnings.extend(candidate.results.doubts());
        Ok(candidate)
    }

    pub(super) fn with_measured<T>(&self, role: Role, read: impl FnOnce(&Measured) -> T) -> T {
        read(&Measured {
            experiment: &self.experiment,
            side: self.side(role, self.coverage_of(role)),
            reference_capabilities: self.capabilities_of(Role::Reference),
            lookup: &|role, step: &Step| self.store.result_json(&self.key(role, step)),
        })
    }

    /// As the other sides report it.
    fn failure_of_reference(&self, loss: Loss) -> Option<Failure> {
        let failure = self.failures.of(Role::Reference, loss)?;
        Some(Failure {
            status: Status::Failed,
            reason: format!("{REFERENCE_FAILED}: {}", failure.reason),
            ..failure.clone()
        })
    }

    /// A cell that failed keeps the axes that it finished, and each of the others says why not.
    fn summarise_axes(&self, role: Role, candidate: &mut Candidate) {
        for name in self.axes_of(role, self.coverage_of(role)) {
            let loss = Loss::Axis(name);
            let own = self.failures.of(role, loss).cloned();
            if let Some(failure) = own.or_else(|| self.failure_of_reference(loss)) {
                candidate.results.fail(name, failure.reason.clone());
                mark_first(candidate, failure);
                continue;
            }
            let summarised = self.with_measured(role, |measured| {
                name.axis().summarise(measured, &mut candidate.results)
            });
            let Err(error) = summarised else { continue };
            let reason = match self.failures.of(role, Loss::Side) {
                Some(failure) => failure.reason.clone(),
                None => format!("{error:#}"),
            };
            candidate.results.fail(name, reason.clone());
            if candidate.is_ok() {
                candidate.mark(Status::Failed, reason);
            }
        }
    }

    /// Adds the pager's counts, and warns if another device or build than the reference's had a
    /// part.
    fn read_stamps(&self, role: Role, candidate: &mut Candidate) -> Result<Option<String>> {
        let is_paged = self.plan.is_paged(role);
        let is_on_cluster = matches!(self.request.executor, Executor::Slurm(_));
        if !(is_paged || is_on_cluster) || !self.reached.contains_key(&role) {
            return Ok(None);
        }
        let origin_of_description = self.origin_of_references_description();
        let mut mismatches = BTreeSet::new();
        for scheduled in self.schedule(role, self.coverage_of(role)) {
            // A cell that was only described by its outline may have got its weights since.
            if !self.store.has(&scheduled.measurement.key) {
                continue;
            }
            let stamp = self.store.stamp(&scheduled.measurement.key)?;
            if let Some(counts) = stamp.pager {
                *candidate.pager.get_or_insert_default() += counts;
            }
            let theirs = match &scheduled.measurement.operation {
                Operation::Compare { reference, .. } => self.store.stamp(reference)?.origin,
                _ => origin_of_description.clone(),
            };
            if !theirs.is_empty() && theirs != stamp.origin {
                mismatches.insert(format!(
                    "it ran on {} but the reference on {theirs}, so some drift may be theirs; pin \
                     both with --slurm-arg",
                    stamp.origin
                ));
            }
        }
        Ok(mismatches.pop_first())
    }

    /// Empty if it is not known.
    fn origin_of_references_description(&self) -> String {
        let resolved = self.plan.resolved(Role::Reference);
        let stamp =
            resolved.and_then(|resolved| self.store.stamp(&self.description_key(resolved)).ok());
        stamp.unwrap_or_default().origin
    }
}

/// A cell gives the reason and the log of its first failure.
fn mark_first(candidate: &mut Candidate, failure: Failure) {
    if candidate.is_ok() {
        candidate.mark(failure.status, failure.reason);
        candidate.log = failure.log;
    }
}
