//! Hands what the store lacks to workers, until it is all there or ruled out by a failure.

use super::executor::Failure;
use super::failures::Loss;
use super::job::{MeasureJob, Operation};
use super::resolver::ResolvedVariant;
use super::supply::Turn;
use super::{Run, roles};
use crate::axis::{Coverage, Role};
use crate::record::Status;
use crate::wording::without_home;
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
    /// Shares its measurements out among up to so many jobs. A server has a concurrency of its own,
    /// and a RAM budget is for one process.
    fn split(self, most: usize) -> Vec<Self> {
        let variant = &self.job.variant.variant;
        if most <= 1 || variant.is_served() || variant.placement.ram.is_some() {
            return vec![self];
        }
        // Describing is next to no work, so it gets no worker for itself.
        let portions = self
            .job
            .measurements
            .iter()
            .filter(|measurement| measurement.operation.portion().is_some());
        let count = portions.count().clamp(1, most);
        let empty = || Self {
            role: self.role,
            job: MeasureJob {
                measurements: Vec::new(),
                ..self.job.clone()
            },
            losses: Vec::new(),
        };
        let mut parts = Vec::from_iter((0..count).map(|_| empty()));
        for (place, (measurement, &loss)) in
            self.job.measurements.iter().zip(&self.losses).enumerate()
        {
            let part = &mut parts[place % count];
            part.job.measurements.push(measurement.clone());
            part.losses.push(loss);
        }
        parts
    }

    fn loss_by(&self, failure: &Failure) -> Loss {
        match failure.measurement {
            Some(place) if failure.status != Status::Unsupported => self.losses[place],
            _ => Loss::Side,
        }
    }
}

/// What must be finished, in this order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Measuring,
    /// It takes the results of the first.
    Rescoring,
    /// Where workers run side by side, it must wait until they have finished.
    Timing,
}

impl Run {
    fn stage_of(&self, operation: &Operation) -> Stage {
        match operation {
            Operation::Rescore { .. } => Stage::Rescoring,
            Operation::Speed if self.crew.seats() > 1 => Stage::Timing,
            _ => Stage::Measuring,
        }
    }
    /// Brings these cells, and the reference and floor with them, at least as far as `coverage`.
    pub fn measure(&mut self, cells: &[usize], coverage: Coverage) -> Result<()> {
        let roles = roles(cells);
        for &role in &roles {
            self.reached
                .insert(role, self.coverage_of(role).union(coverage));
        }
        let ahead = self.coverage_ahead(&roles, coverage);
        if let Some(file) = &self.request.reference_file {
            let steps = self.keyed_reference_steps(self.coverage_of(Role::Reference).union(ahead));
            file.import(&steps, &self.store, self.settings().seed)?;
        }
        for Turn { roles, .. } in self.turns(&roles, ahead) {
            let mut wanting = roles.clone();
            wanting.retain(|&role| self.is_supplied(role) && self.needs_weights(role, ahead));
            self.get_weights(&wanting)?;
            for stage in [Stage::Measuring, Stage::Rescoring, Stage::Timing] {
                self.work_through(&roles, ahead, stage)?;
            }
            self.supply.forget_absent();
        }
        Ok(())
    }

    /// Weights that displace each other would have to be got again at every look. All their chunks
    /// are measured at the first instead, and later looks find them in the store.
    fn coverage_ahead(&self, roles: &[Role], asked: Coverage) -> Coverage {
        let mut ahead = Coverage::default();
        if self.room.is_disk_short() && (asked.chunks > 0 || asked.items > 0) {
            let turns_with_weights = self.turns(roles, ahead).len() - 1;
            if turns_with_weights > 1 {
                ahead.chunks = self.full_coverage().chunks;
                ahead.items = self.full_coverage().items;
            }
        }
        ahead
    }

    /// Whether it has anything left to measure that takes more than a header.
    pub(super) fn needs_weights(&self, role: Role, ahead: Coverage) -> bool {
        let coverage = self.coverage_of(role).union(ahead);
        let mut assignments = self.assignments(role, coverage, Stage::Measuring);
        assignments.extend(self.assignments(role, coverage, Stage::Timing));
        let mut jobs = assignments.iter().map(|assigned| &assigned.job);
        jobs.any(|job| !job.needs_only_outline())
    }

    /// Has a worker make a side's weights, and measure nothing.
    pub(super) fn have_weights_made(&mut self, role: Role) -> Result<()> {
        if let Some(variant) = self.plan.resolved(role) {
            let assignment = self.empty_assignment(role, variant);
            self.execute(&[assignment])?;
        }
        Ok(())
    }

    /// A worker ends at its first error or crash. Another then takes up the side's other axes.
    fn work_through(&mut self, roles: &[Role], ahead: Coverage, stage: Stage) -> Result<()> {
        loop {
            let mut assignments = Vec::new();
            for &role in roles {
                assignments.extend(self.assignments(
                    role,
                    self.coverage_of(role).union(ahead),
                    stage,
                ));
            }
            let assignments = self.spread_over_seats(assignments);
            let failures = self.execute(&assignments)?;
            if !self.note_failures(&assignments, failures) {
                return Ok(());
            }
        }
    }

    /// The reference runs before all others, so each of the two turns should fill the seats.
    fn spread_over_seats(&self, assignments: Vec<Assignment>) -> Vec<Assignment> {
        let is_reference = |assigned: &Assignment| assigned.role == Role::Reference;
        let others = assignments
            .iter()
            .filter(|assigned| !is_reference(assigned))
            .count();
        let seats = self.crew.seats();
        let split = |assigned: Assignment| {
            let sharing = if is_reference(&assigned) { 1 } else { others };
            assigned.split(seats.div_ceil(sharing))
        };
        assignments.into_iter().flat_map(split).collect()
    }

    fn execute(&mut self, assignments: &[Assignment]) -> Result<Vec<Option<Failure>>> {
        let jobs = Vec::from_iter(assignments.iter().map(|assigned| assigned.job.clone()));
        let reference_jobs = assignments
            .iter()
            .filter(|assigned| assigned.role == Role::Reference)
            .count();
        let executor = &self.request.executor;
        let failures = executor.run(&jobs, reference_jobs, &mut self.crew, self.scratch.path())?;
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
    fn assignments(&self, role: Role, coverage: Coverage, stage: Stage) -> Vec<Assignment> {
        let mut assignments: Vec<Assignment> = Vec::new();
        let mut queued = HashSet::new();
        for scheduled in self.schedule(role, coverage) {
            let key = &scheduled.measurement.key;
            if self.stage_of(&scheduled.measurement.operation) != stage
                || self.failures.rule_out(role, scheduled.part)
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
                assignments.push(self.empty_assignment(role, scheduled.variant));
            }
            let assigned = &mut assignments[place];
            assigned.job.measurements.push(scheduled.measurement);
            assigned.losses.push(scheduled.part);
        }
        assignments
    }

    fn empty_assignment(&self, role: Role, variant: &ResolvedVariant) -> Assignment {
        Assignment {
            role,
            job: MeasureJob {
                title: self.naming().of(&without_home(&self.plan.name_of(role))),
                variant: variant.clone(),
                server: self.servers.get(&role).cloned(),
                threads: self.settings().threads,
                store: self.store.clone(),
                measurements: Vec::new(),
            },
            losses: Vec::new(),
        }
    }

    fn chunks_finished(&self, jobs: &[MeasureJob]) -> usize {
        let mut chunks = 0;
        for measurement in jobs.iter().flat_map(|job| &job.measurements) {
            if let Some(place) = measurement.operation.portion()
                && self.store.has(&measurement.key)
            {
                chunks += self.experiment.portions()[place]
                    .content
                    .chunk()
                    .iter()
                    .count();
            }
        }
        chunks
    }
}
