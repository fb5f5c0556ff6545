//! Fits a run to the memory and the disk that it may use, before any inference.

mod disk;
mod groups;
mod jobs;
mod memory;

use super::forecast::Forecasts;
use super::{Request, Run, roles};
use crate::axis::{Coverage, Role};
use crate::disk::Disk;
use crate::failure::{Broke, SavedError};
use crate::notice;
use crate::spec::quantity;
use crate::wording::{size, without_home};
use anyhow::{Result, anyhow};
use disk::DiskPlan;
use memory::{Fit, MemoryLimit};
use serde::Serialize;

/// What the user lets a run take. What is not stated is whatever is free.
#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct Allowance {
    /// The main memory that this run may take [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub run_memory: Option<u64>,
    /// The disk that this run may fill with results and weights [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    pub run_disk: Option<u64>,
}

/// What a run may take, and what it is going to.
pub struct Room {
    memory: MemoryLimit,
    /// Of the sides that have to run.
    forecasts: Forecasts,
    disk: DiskPlan,
    /// Why the run as a whole does not fit.
    refusal: Option<SavedError>,
}

/// The most that a run takes at any one time.
#[derive(Serialize)]
pub struct Peak {
    /// Of main memory. `None` if nothing has to run, or the backend cannot tell.
    pub memory_bytes: Option<u64>,
    /// On all GPUs together.
    pub gpu_memory_bytes: u64,
    pub disk_bytes: u64,
    /// Whether weights are removed after their cells.
    pub drops_weights: bool,
    /// Why the run would be refused.
    pub refusal: Option<String>,
}

impl Room {
    pub(super) fn of(request: &Request) -> Self {
        Self {
            memory: MemoryLimit::of(request),
            forecasts: Forecasts::new(),
            disk: DiskPlan::within(request.allowance.run_disk),
            refusal: None,
        }
    }

    pub(super) fn is_disk_short(&self) -> bool {
        self.disk.is_short()
    }

    /// The disk that the cells' weights may take at one time.
    pub(super) fn disk_for_cells(&self) -> u64 {
        self.disk.room_for_cells()
    }
}

impl Run {
    /// Settles the groups, and then which sides fit.
    pub(super) fn make_room(&mut self) -> Result<()> {
        self.warn_of_idle_allowance();
        self.room.forecasts = self.fit_groups()?;
        let all = roles(&self.cells());
        for &role in &all {
            self.admit_to_memory(role);
        }
        self.hire_crew()?;
        self.admit_to_disk(&all)
    }

    /// For a cell that comes later, and so must take the groups as they are.
    pub(super) fn make_room_for_cell(&mut self, cell: usize) -> Result<()> {
        let role = Role::Cell(cell);
        let forecasts = self.forecasts(&self.with_work(&[role]))?;
        self.room.forecasts.extend(forecasts);
        self.admit_to_memory(role);
        self.admit_to_disk(&[role])?;
        self.check_fits()
    }

    fn warn_of_idle_allowance(&mut self) {
        let driver = self.settings().backend.driver();
        if self.request.allowance.run_memory.is_some()
            && !self.plan.sides().any(|side| side.can_be_forecast())
        {
            self.request.warnings.push(format!(
                "--run-memory has no effect, since the memory of {} is not known ahead",
                driver.in_words()
            ));
        }
    }

    /// Those that have to run. The floor is the reference in batches that are no larger.
    fn with_work(&self, roles: &[Role]) -> Vec<Role> {
        let has_work = |role| !self.missing(role).is_empty();
        let runs = |&role: &Role| match role {
            Role::Reference => has_work(role) || has_work(Role::Floor),
            Role::Floor => false,
            Role::Cell(_) => has_work(role),
        };
        roles.iter().copied().filter(runs).collect()
    }

    fn admit_to_memory(&mut self, role: Role) {
        let Some(forecast) = self.room.forecasts.get(&role) else {
            return;
        };
        let limit = &self.room.memory;
        match limit.fit_of(&forecast.peak_memory) {
            // The pager refuses a budget that is too small, and knows its minimum.
            Fit::Whole | Fit::OverOwnBudget => {}
            Fit::WithoutWeights => {
                let warning = limit.warning(&forecast.peak_memory);
                // The pager has a warning of its own.
                if !self.plan.is_paged(role) && !self.request.warnings.contains(&warning) {
                    self.request.warnings.push(warning);
                }
            }
            Fit::None => {
                let reason = limit.refusal(&forecast.peak_memory, &self.remedy_in_groups());
                self.refuse(role, anyhow!(reason));
            }
        }
    }

    fn admit_to_disk(&mut self, roles: &[Role]) -> Result<()> {
        self.admit_results(roles)?;
        for role in self.with_work(roles) {
            let Some(weights) = self.plan.weights_of(role) else {
                continue;
            };
            let bytes = self.bytes_of_weights(role);
            if let Some(reason) = self.room.disk.add_weights(role, weights, bytes)? {
                self.refuse(role, Broke(reason).into());
            }
        }
        if let Some(reason) = self.room.disk.refusal() {
            // It says more than the refusal of any one side.
            self.room.refusal = Some(SavedError::of(&Broke(reason).into()));
        }
        Ok(())
    }

    /// A run that may stop early needs room only for its first look, unless the user set a limit.
    fn admit_results(&mut self, roles: &[Role]) -> Result<()> {
        let full = self.full_coverage();
        let mut bytes = self.bytes_to_add_to_store(roles, full);
        let free_bytes = Disk::of(self.scratch.path())?.free_bytes;
        if bytes > free_bytes && self.request.allowance.run_disk.is_none() {
            let chunks = self.looks()[0];
            if chunks < full.chunks {
                self.request.warnings.push(format!(
                    "all chunks would take {} of disk, and {} is free, so this run breaks unless \
                     it is decided early; lower --chunks",
                    size(bytes),
                    size(free_bytes)
                ));
                bytes = self.bytes_to_add_to_store(roles, Coverage { chunks, ..full });
            }
        }
        self.room.disk.add_results(self.scratch.path(), bytes)
    }

    /// A cell of a grid is left out. Any other side takes the run with it.
    fn refuse(&mut self, role: Role, error: anyhow::Error) {
        match role {
            Role::Cell(cell) if !self.request.all_must_run => {
                self.plan.cells[cell].resolved = Err(without_home(&error.to_string()));
                self.room.forecasts.remove(&role);
            }
            _ => {
                let named = error.context(self.plan.name_of(role));
                self.room.refusal.get_or_insert(SavedError::of(&named));
            }
        }
    }

    fn bytes_to_add_to_store(&self, roles: &[Role], coverage: Coverage) -> u64 {
        let bytes_of = |&role: &Role| {
            if role == Role::Reference && self.request.reference_file.is_some() {
                self.bytes_to_import(coverage)
            } else {
                self.bytes_of_results(&self.missing_within(role, coverage))
            }
        };
        roles.iter().map(bytes_of).sum()
    }

    /// From the reference file.
    fn bytes_to_import(&self, coverage: Coverage) -> u64 {
        let steps = self.keyed_reference_steps(coverage);
        let to_import = steps.iter().filter(|keyed| !self.store.has(&keyed.key));
        to_import
            .map(|keyed| self.recorded_bytes(&keyed.step))
            .sum()
    }

    /// The disk that a side's weights are still to take.
    pub(super) fn bytes_of_weights(&self, role: Role) -> u64 {
        let Some(weights) = self.plan.weights_of(role) else {
            return 0;
        };
        match self.room.forecasts.get(&role) {
            Some(forecast) if weights.are_missing() && !weights.are_awaited() => {
                forecast.file_bytes
            }
            _ => weights.missing_bytes(),
        }
    }

    /// At its peak, if it has to run and that is known.
    pub(super) fn memory_of(&self, role: Role) -> Option<u64> {
        Some(self.room.forecasts.get(&role)?.peak_memory.host.bytes())
    }

    pub fn peak(&self) -> Peak {
        let sides = self.room.forecasts.keys();
        let forecasts = self.room.forecasts.values();
        let on_gpus = forecasts.map(|forecast| forecast.peak_memory.gpu_bytes);
        let of_one_side = sides.filter_map(|&role| self.memory_of(role)).max();
        let seats = self.crew.seats() as u64;
        let refusal = self.room.refusal.as_ref();
        Peak {
            memory_bytes: of_one_side.map(|bytes| bytes * seats),
            gpu_memory_bytes: on_gpus.max().unwrap_or(0) * seats,
            disk_bytes: self.room.disk.peak_bytes(),
            drops_weights: self.room.is_disk_short(),
            refusal: refusal.map(|refusal| without_home(&refusal.message)),
        }
    }

    /// Refuses a run that has no room in memory or on the disk.
    pub fn check_fits(&self) -> Result<()> {
        match &self.room.refusal {
            Some(refusal) => Err(refusal.clone().into_error()),
            None => Ok(()),
        }
    }

    /// Refuses a run that does not fit. Of any other that has work to do, says what it takes.
    pub(super) fn announced(self) -> Result<Self> {
        self.check_fits()?;
        let peak = self.peak();
        if peak.memory_bytes.is_some() || peak.disk_bytes > 0 {
            notice::note_once(format!("this run {}", peak.in_words()));
        }
        Ok(self)
    }
}

impl Peak {
    /// Goes on from "this run".
    pub fn in_words(&self) -> String {
        let mut words = "takes at most about ".to_string();
        if self.gpu_memory_bytes > 0 {
            words += &format!("{} of GPU memory, ", size(self.gpu_memory_bytes));
        }
        if let Some(bytes) = self.memory_bytes {
            words += &format!("{} of main memory and ", size(bytes));
        }
        words += &format!("{} of disk", size(self.disk_bytes));
        if self.drops_weights {
            words += "; the disk is short, so the weights that it makes or downloads are removed \
                      after their cells";
        }
        words
    }
}
