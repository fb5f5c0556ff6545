//! Hands what the store lacks to workers, until it is all there or ruled out by a failure.

use super::executor::Failure;
use super::failures::Loss;
use super::job::MeasureJob;
use super::{Run, roles};
use crate::axis::{Coverage, Role};
use crate::record::Status;
use anyhow::Result;
use std::collections::HashSet;

/// A job, and what its failure would mean.
struct Assignment {
    role: Role,
    job: MeasureJob,
    /// For each of the job's measurements, what fails with it.
    losses: Vec<Loss>,
}

impl Assignment {
    fn loss_by(&self, failure: &Failure) -> Loss {
        match failure.measurement {
            Some(place) if failure.status != Status::Unsupported => self.losses[place],
            _ => Loss::Side,
        }
    }
}

impl Run {
    /// Brings these cells, and the reference and floor with them, at least as far as `coverage`.
    pub fn measure(&mut self, cells: &[usize], coverage: Coverage) -> Result<()> {
        let roles = roles(cells);
        for &role in &roles {
            self.reached
                .insert(role, self.coverage_of(role).union(coverage));
        }
        if let Some(file) = &self.request.reference_file {
            let steps = self.keyed_reference_steps(self.coverage_of(Role::Reference));
            file.import(&steps, &self.store, self.settings().seed)?;
        }
        self.work_through(&roles)
    }

    /// A worker ends at its first error or crash. Another then takes up the side's other axes.
    fn work_through(&mut self, roles: &[Role]) -> Result<()> {
        loop {
            let mut assignments = Vec::new();
            for &role in roles {
                assignments.extend(self.assignments(role, self.coverage_of(role)));
            }
            let failures = self.execute(&assignments)?;
            if !self.note_failures(&assignments, failures) {
                return Ok(());
            }
        }
    }

    fn execute(&mut self, assignments: &[Assignment]) -> Result<Vec<Option<Failure>>> {
        let jobs = Vec::from_iter(assignments.iter().map(|assigned| assigned.job.clone()));
        let reference_jobs = assignments
            .iter()
            .filter(|assigned| assigned.role == Role::Reference)
            .count();
        let executor = &self.request.executor;
        let failures = executor.run(&jobs, reference_jobs, self.scratch.path())?;
        self.chunk_passes += self.chunks_finished(&jobs);
        Ok(failures)
    }

    /// Returns whether there were any.
    fn note_failures(&mut self, assignments: &[Assignment], ends: Vec<Option<Failure>>) -> bool {
        let mut has_any = false;
        for (assigned, failure) in assignments.iter().zip(ends) {
            let Some(failure) = failure else { continue };
            has_any = true;
            let loss = assigned.loss_by(&failure);
            self.failures.add(assigned.role, loss, failure);
            // The jobs that waited for the reference never started.
            if assigned.role == Role::Reference {
                break;
            }
        }
        has_any
    }

    /// What the store lacks of a role's measurements: one job for each variant that makes them.
    fn assignments(&self, role: Role, coverage: Coverage) -> Vec<Assignment> {
        let mut assignments: Vec<Assignment> = Vec::new();
        let mut queued = HashSet::new();
        for scheduled in self.schedule(role, coverage) {
            let key = &scheduled.measurement.key;
            if self.failures.rule_out(role, scheduled.part)
                || self.store.has(key)
                || !queued.insert(key.clone())
            {
                continue;
            }
            let has_its_variant =
                |assigned: &Assignment| assigned.job.variant.key == scheduled.variant.key;
            let found = assignments.iter().position(has_its_variant);
            let place = found.unwrap_or(assignments.len());
            if found.is_none() {
                assignments.push(Assignment {
                    role,
                    job: MeasureJob {
                        title: self.plan.name_of(role),
                        variant: scheduled.variant.clone(),
                        threads: self.settings().threads,
                        store: self.store.clone(),
                        measurements: Vec::new(),
                    },
                    losses: Vec::new(),
                });
            }
            let assigned = &mut assignments[place];
            assigned.job.measurements.push(scheduled.measurement);
            assigned.losses.push(scheduled.part);
        }
        assignments
    }

    fn chunks_finished(&self, jobs: &[MeasureJob]) -> usize {
        let mut chunks = 0;
        for measurement in jobs.iter().flat_map(|job| &job.measurements) {
            if let Some(place) = measurement.operation.portion()
                && self.store.has(&measurement.key)
            {
                chunks += self.experiment.portions()[place].content.chunks().len();
            }
        }
        chunks
    }
}
