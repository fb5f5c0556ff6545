//! Gets each cell's weights just before it runs, and removes them afterwards if the disk is short.
//!
//! Only a file that was missing when this run went to get it is ever removed.

use super::Run;
use super::executor::Failure;
use super::failures::Loss;
use crate::axis::{Coverage, Role};
use crate::weights::Weights;
use crate::{interrupt, notice};
use anyhow::Result;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// The weights that a run has brought to the disk.
#[derive(Default)]
pub struct Supply {
    /// The files of each, by its path.
    own_files: HashMap<PathBuf, Vec<PathBuf>>,
    /// Whether they are to go when the run ends.
    is_passing: bool,
}

impl Supply {
    /// Before they are made or downloaded, so that an interruption leaves none behind.
    fn claim(&mut self, weights: &Weights) {
        let missing = weights.missing_files();
        if !missing.is_empty() {
            let files = self.own_files.entry(weights.path().into());
            files.or_default().extend(missing);
        }
    }

    /// A file that it failed to get is not its own, should one appear later.
    pub fn forget_absent(&mut self) {
        for files in self.own_files.values_mut() {
            files.retain(|file| file.exists());
        }
    }

    fn holds(&self, weights: &Weights) -> bool {
        self.own_files.contains_key(weights.path())
    }

    fn remove_all_but(&mut self, wanted: &[&Path]) {
        let unwanted = self
            .own_files
            .extract_if(|path, _| !wanted.contains(&path.as_path()));
        for file in unwanted.flat_map(|(_, files)| files) {
            if let Err(error) = std::fs::remove_file(&file)
                && error.kind() != std::io::ErrorKind::NotFound
            {
                notice::warn(format!("cannot remove {}: {error}", file.display()));
            }
        }
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        if self.is_passing {
            self.remove_all_but(&[]);
        }
    }
}

/// Sides that run while the same weights are on the disk.
#[derive(Default)]
pub struct Turn {
    pub roles: Vec<Role>,
    /// Of those weights.
    bytes: u64,
}

impl Run {
    /// Whether its weights are the run's to get, or to remove.
    pub(super) fn is_supplied(&self, role: Role) -> bool {
        let weights = self.plan.weights_of(role);
        weights.is_some_and(|weights| weights.are_missing() || self.supply.holds(weights))
    }

    /// The first turn has the reference, and all else that needs no weights of its own to be got.
    pub(super) fn turns(&self, roles: &[Role], ahead: Coverage) -> Vec<Turn> {
        let mut first = Turn::default();
        let mut later: Vec<Turn> = Vec::new();
        let mut places = HashMap::new();
        for &role in roles {
            let Some(weights) = self.weights_for_own_turn(role, ahead) else {
                first.roles.push(role);
                continue;
            };
            let place = *places.entry(weights.path()).or_insert_with(|| {
                later.push(Turn::default());
                later.len() - 1
            });
            later[place].roles.push(role);
            later[place].bytes = self.planned_bytes_of_weights(role);
        }
        // What is still here goes before it has to make way.
        later.sort_by_key(|turn| {
            self.plan
                .weights_of(turn.roles[0])
                .map(Weights::are_missing)
        });
        if !self.request.executor.is_local() {
            later = self.joined_as_far_as_they_fit(later);
        }
        later.insert(0, first);
        later
    }

    fn weights_for_own_turn(&self, role: Role, ahead: Coverage) -> Option<&Weights> {
        let weights = self.plan.weights_of(role)?;
        let is_references = self
            .plan
            .weights_of(Role::Reference)
            .is_some_and(|reference| reference.path() == weights.path());
        // A worker makes weights when it needs them, and a cluster's jobs run all at once.
        let needs_a_turn = if self.room.is_disk_short() {
            self.is_supplied(role)
        } else {
            weights.are_awaited() && weights.are_missing() && self.request.executor.is_local()
        };
        (needs_a_turn && !is_references && self.needs_weights(role, ahead)).then_some(weights)
    }

    /// Whether or not they are here by now.
    fn planned_bytes_of_weights(&self, role: Role) -> u64 {
        let held = self
            .plan
            .weights_of(role)
            .and_then(|weights| self.supply.own_files.get(weights.path()));
        let lengths = held
            .into_iter()
            .flatten()
            .filter_map(|file| file.symlink_metadata().ok());
        self.bytes_of_weights(role) + lengths.map(|metadata| metadata.len()).sum::<u64>()
    }

    fn joined_as_far_as_they_fit(&self, turns: Vec<Turn>) -> Vec<Turn> {
        let room = self.room.disk_for_cells();
        let mut joined: Vec<Turn> = Vec::new();
        for turn in turns {
            match joined.last_mut() {
                Some(last) if last.bytes.saturating_add(turn.bytes) <= room => {
                    last.roles.extend(turn.roles);
                    last.bytes += turn.bytes;
                }
                _ => joined.push(turn),
            }
        }
        joined
    }

    /// Makes room for the weights of these sides, and downloads them. Workers make the others.
    pub(super) fn get_weights(&mut self, roles: &[Role]) -> Result<()> {
        let mut missing = Vec::new();
        let mut in_use = Vec::new();
        for &role in [Role::Reference].iter().chain(roles) {
            let Some(weights) = self.plan.weights_of(role) else {
                continue;
            };
            in_use.push(weights.path());
            if roles.contains(&role) && weights.are_missing() {
                missing.push((role, weights));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        self.supply.is_passing = self.room.is_disk_short();
        if self.supply.is_passing {
            // A file that a worker has mapped keeps its room on the disk.
            self.crew.dismiss();
            self.supply.remove_all_but(&in_use);
        }
        let mut failed = HashMap::new();
        for (role, weights) in missing {
            self.supply.claim(weights);
            if !failed.contains_key(weights.path())
                && let Err(error) = weights.download()
            {
                failed.insert(weights.path(), Failure::before_start(&error));
            }
            interrupt::check()?;
            if let Some(failure) = failed.get(weights.path()) {
                self.failures.add(role, Loss::Side, failure.clone());
            }
        }
        Ok(())
    }

    /// Leaves a cell's weights on the disk for the user, getting them again if need be.
    pub fn keep_weights(&mut self, cell: usize) -> Result<()> {
        let role = Role::Cell(cell);
        let Some(weights) = self.plan.weights_of(role).cloned() else {
            return Ok(());
        };
        if weights.are_missing() {
            self.get_weights(&[role])?;
        }
        if weights.are_missing() && !weights.are_awaited() {
            self.have_weights_made(role)?;
        }
        self.supply.own_files.remove(weights.path());
        if weights.are_missing() {
            let name = self.plan.name_of(role);
            self.request.warnings.push(format!(
                "the weights of {name} could not be got again; run the command again before you \
                 use them"
            ));
        }
        Ok(())
    }
}
