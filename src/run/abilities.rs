//! What each side's backend can do, and so which axes the side runs. One run may mix backends.

use super::{Run, roles};
use crate::axis::{AxisName, Coverage, Role, Side};
use crate::backend::Capabilities;
use anyhow::{Context, Result, bail};

impl Run {
    pub(super) fn side(&self, role: Role, coverage: Coverage) -> Side {
        Side {
            role,
            coverage,
            capabilities: self.capabilities_of(role),
        }
    }

    pub(super) fn capabilities_of(&self, role: Role) -> Capabilities {
        let saved = self.request.saved_record();
        let backend = match (self.plan.resolved(role), saved) {
            (Some(resolved), _) => resolved.backend,
            (None, Some(saved)) if role == Role::Reference => saved.settings.backend,
            (None, _) => self.settings().backend,
        };
        match self.servers.get(&role) {
            Some(server) => backend.driver().capabilities_of(server),
            None => backend.driver().capabilities(),
        }
    }

    /// Asks each server what it can do, before anything is measured for it.
    pub(super) fn probe_servers(&mut self) -> Result<()> {
        let mut cells = self.cells();
        cells.retain(|&cell| self.plan.cells[cell].variant.is_served());
        if cells.is_empty() {
            return Ok(());
        }
        self.measure(&cells, Coverage::default())?;
        for role in cells.into_iter().map(Role::Cell) {
            let server = self
                .described(role)?
                .and_then(|described| described.description.server);
            self.servers.extend(server.map(|server| (role, server)));
        }
        self.check_axes_can_run()
    }

    /// Whether it is a server that could not even be probed.
    fn is_unreachable(&self, cell: usize) -> bool {
        let role = Role::Cell(cell);
        self.plan.cells[cell].variant.is_served()
            && !self.servers.contains_key(&role)
            && self.failures.first(role).is_some()
    }

    /// Why a cell cannot run an axis, if it cannot.
    fn obstacle(&self, cell: usize, axis: AxisName) -> Option<&'static str> {
        let capabilities = self.capabilities_of(Role::Cell(cell));
        axis.axis()
            .obstacle(capabilities, &self.experiment.material)
    }

    /// The axes that a side has a result on, once it is measured this far. The reference and the
    /// floor run those that any cell does.
    pub(super) fn axes_of(&self, role: Role, coverage: Coverage) -> Vec<AxisName> {
        let cells = 0..self.plan.cells.len();
        let runs = |&axis: &AxisName| match role {
            Role::Cell(cell) => self.obstacle(cell, axis).is_none(),
            Role::Reference | Role::Floor => {
                cells.is_empty()
                    || cells.clone().any(|cell| {
                        self.obstacle(cell, axis).is_none() && !self.is_unreachable(cell)
                    })
            }
        };
        self.experiment
            .covered_axes(coverage)
            .filter(runs)
            .collect()
    }

    /// Refuses an axis that was asked for, and that a cell which must run cannot do.
    pub(super) fn check_axes_can_run(&self) -> Result<()> {
        for cell in self.cells() {
            let mut obstacles = self.obstacles(cell);
            let has_nothing_left = obstacles.len() == self.settings().axes.len();
            if !has_nothing_left {
                obstacles.retain(|(axis, _)| self.request.named_axes.contains(axis));
            }
            if let Some((axis, why)) = obstacles.first()
                && self.request.all_must_run
            {
                let name = self.plan.name_of(Role::Cell(cell));
                bail!("{name} cannot run the {} axis: {why}", axis.name());
            }
        }
        Ok(())
    }

    /// One for each axis that a cell leaves out.
    pub(super) fn warnings_of_skipped_axes(&self, cell: usize) -> Vec<String> {
        let warning =
            |(axis, why): (AxisName, &str)| format!("the {} axis did not run: {why}", axis.name());
        self.obstacles(cell).into_iter().map(warning).collect()
    }

    fn obstacles(&self, cell: usize) -> Vec<(AxisName, &'static str)> {
        let with_obstacle = |axis| Some((axis, self.obstacle(cell, axis)?));
        self.settings()
            .running_axes()
            .filter_map(with_obstacle)
            .collect()
    }

    /// Refuses material that one of the run's backends could not measure.
    pub(super) fn check_contents(&self) -> Result<()> {
        let mut checked = Vec::new();
        for role in roles(&self.cells()) {
            let Some(backend) = self.plan.resolved(role).map(|side| side.backend) else {
                continue;
            };
            if checked.contains(&backend) {
                continue;
            }
            checked.push(backend);
            for portion in self.experiment.portions() {
                let checked = backend.driver().check_content(&portion.content);
                checked.with_context(|| self.plan.name_of(role))?;
            }
        }
        Ok(())
    }
}
