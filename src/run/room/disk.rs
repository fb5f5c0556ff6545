//! The disk that a run's results and weights will take, against what was free when it began.

use crate::axis::Role;
use crate::disk::Disk;
use crate::weights::Weights;
use crate::wording::size;
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// Weights are kept only if this much stays free, since others write to the disk too.
const SPARE_BYTES: u64 = 1 << 30;

/// Bytes on one file system.
#[derive(Clone, Copy)]
struct Need {
    device: u64,
    bytes: u64,
}

/// What a set of needs asks of one limit.
struct Balance {
    needed: u64,
    available: u64,
    /// Ends a sentence on what is needed.
    limit_in_words: String,
    how_to_raise: &'static str,
}

impl Balance {
    fn left(&self) -> i128 {
        i128::from(self.available) - i128::from(self.needed)
    }
}

/// All that a run is going to write.
pub struct DiskPlan {
    stated_bytes: Option<u64>,
    /// By device. The hub's cache may lie on another than ours.
    disks: HashMap<u64, Disk>,
    /// The results and the reference's weights, which stay throughout.
    lasting: Vec<Need>,
    /// The cells' weights, each of which could go after its cells.
    passing: Vec<Need>,
    /// The paths of the weights in both.
    counted: HashSet<PathBuf>,
}

impl DiskPlan {
    pub fn within(stated_bytes: Option<u64>) -> Self {
        Self {
            stated_bytes,
            disks: HashMap::new(),
            lasting: Vec::new(),
            passing: Vec::new(),
            counted: HashSet::new(),
        }
    }

    fn need(&mut self, path: &Path, bytes: u64) -> Result<Need> {
        let disk = Disk::of(path)?;
        let device = disk.device;
        self.disks.entry(device).or_insert(disk);
        Ok(Need { device, bytes })
    }

    /// `path` is anywhere on the store's file system.
    pub fn add_results(&mut self, path: &Path, bytes: u64) -> Result<()> {
        let need = self.need(path, bytes)?;
        self.lasting.push(need);
        Ok(())
    }

    /// Counts a side's weights, or says why there is no room for a cell's even alone.
    pub fn add_weights(
        &mut self,
        role: Role,
        weights: &Weights,
        bytes: u64,
    ) -> Result<Option<String>> {
        if bytes == 0 || self.counted.contains(weights.path()) {
            return Ok(None);
        }
        let need = self.need(weights.path(), bytes)?;
        if role == Role::Reference {
            self.lasting.push(need);
        } else if let Some(balance) = self.shortage(&[need], 0) {
            return Ok(Some(format!(
                "its weights take about {} of disk, and {} with the rest of the run, but {}; {}",
                size(bytes),
                size(balance.needed),
                balance.limit_in_words,
                balance.how_to_raise
            )));
        } else {
            self.passing.push(need);
        }
        self.counted.insert(weights.path().into());
        Ok(None)
    }

    /// Why not even what must last fits.
    pub fn refusal(&self) -> Option<String> {
        let balance = self.shortage(&[], 0)?;
        Some(format!(
            "this run needs up to {} of disk for its results and its reference, but {}; lower \
             --chunks, --ctx or --n-predict, drop any --exact, or {}",
            size(balance.needed),
            balance.limit_in_words,
            balance.how_to_raise
        ))
    }

    /// Whether the cells' weights cannot all be kept.
    pub fn is_short(&self) -> bool {
        !self.passing.is_empty() && self.shortage(&self.passing, SPARE_BYTES).is_some()
    }

    pub fn peak_bytes(&self) -> u64 {
        let passing = if self.is_short() {
            let sizes = self.passing.iter().map(|need| need.bytes);
            sizes.max().unwrap_or(0)
        } else {
            total(&self.passing)
        };
        total(&self.lasting) + passing
    }

    /// What is left beside all that lasts.
    pub fn room_for_cells(&self) -> u64 {
        let balances = self.balances(&[], SPARE_BYTES);
        let least_left = balances.iter().map(Balance::left).min();
        u64::try_from(least_left.unwrap_or(0)).unwrap_or(0)
    }

    /// The limit that all that lasts and these `further` needs break by the most.
    fn shortage(&self, further: &[Need], spare_bytes: u64) -> Option<Balance> {
        let balances = self.balances(further, spare_bytes).into_iter();
        let tightest = balances.min_by_key(Balance::left)?;
        (tightest.left() < 0).then_some(tightest)
    }

    fn balances(&self, further: &[Need], spare_bytes: u64) -> Vec<Balance> {
        let needs = [&self.lasting, further].concat();
        let mut balances = Vec::new();
        for (&device, disk) in &self.disks {
            let on_it = needs.iter().filter(|need| need.device == device);
            let folder = disk.folder.display();
            balances.push(Balance {
                needed: total(on_it),
                available: disk.free_bytes.saturating_sub(spare_bytes),
                limit_in_words: format!("{folder} has {} free", size(disk.free_bytes)),
                how_to_raise: "free some space, as `refract cache prune` does, or move the caches \
                               with REFRACT_CACHE and HF_HUB_CACHE",
            });
        }
        if let Some(stated) = self.stated_bytes {
            balances.push(Balance {
                needed: total(&needs),
                available: stated,
                limit_in_words: format!("--run-disk allows {}", size(stated)),
                how_to_raise: "raise --run-disk",
            });
        }
        balances
    }
}

/// Sizes come from headers and from the hub, and so may be anything.
fn total<'a>(needs: impl IntoIterator<Item = &'a Need>) -> u64 {
    let sizes = needs.into_iter().map(|need| need.bytes);
    sizes.fold(0, u64::saturating_add)
}
