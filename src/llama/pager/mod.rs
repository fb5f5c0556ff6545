//! Runs a model in less memory than its weights take, with the same output.
//!
//! The pager follows llama.cpp's evaluation callback, and reads weights just before they are used.
//! A unit, which is read and evicted as one, is an expert or a dense layer.
//!
//! | Module | Job |
//! |---|---|
//! | `division`, `budget` | Which tensors are paged, and how much room they get |
//! | `experts`, `dense` | Which units are needed next, for each kind of model |
//! | `units`, `cache`, `ranking` | Which units are in memory, and which one makes way |
//! | `memory`, `readers`, `intercept` | Putting bytes at the addresses that llama.cpp reads |

mod budget;
mod cache;
mod counts;
mod dense;
mod division;
mod experts;
mod intercept;
mod machine;
pub(super) mod memory;
mod ranking;
mod readers;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod system;
mod units;

pub use budget::streamed_bytes;
pub use counts::Counts;
pub use experts::ExpertHint;
pub use machine::{disk_bandwidth, free_bytes, resident_bytes, shortage};
pub use ranking::Policy;

use super::graph::{Node, Observer};
use super::{Load, Model, Shape};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;
use cache::Cache;
use dense::LayerStream;
use division::Division;
use experts::RouterFollower;
use memory::{Memory, ReadTag};
use std::path::PathBuf;
use std::rc::Rc;
use units::Units;

/// Whether models can be paged on this platform, which takes the linker's wrap of `mmap`.
pub const IS_AVAILABLE: bool = crate::sys::HAS_LINKER_WRAPS;

/// Keeps one model's weights within a RAM budget.
pub struct Pager {
    path: PathBuf,
    division: Division,
    cache: Cache,
    schedule: Schedule,
    /// The bytes of pinned weights in memory, which is 0 until the first context is made.
    pinned_bytes: u64,
}

/// How the pager knows which units are needed next.
enum Schedule {
    Experts(RouterFollower),
    Dense(LayerStream),
}

impl Pager {
    /// Loads a model without reading its weights, and makes its pager.
    pub(super) fn load(file: &ModelFile, variant: &Variant) -> Result<(Rc<Model>, Self)> {
        let (model, memory) = Memory::load(file, variant)?;
        let division = Division::of(file);
        let units = Units::of(&division, &memory)?;
        let schedule = if division.by_expert {
            Schedule::Experts(RouterFollower::default())
        } else {
            Schedule::Dense(LayerStream::default())
        };
        let pager = Self {
            path: file.path().into(),
            division,
            cache: Cache::new(memory, units),
            schedule,
            pinned_bytes: 0,
        };
        Ok((model, pager))
    }

    /// Empties the cache, and sizes it to fit beside a context that is about to be made.
    /// Only one context may be alive at a time.
    pub(super) fn make_room_for(&mut self, variant: &Variant, shape: Shape) -> Result<()> {
        self.cache.memory.wait_for_all()?;
        self.cache.evict_all();
        let simulated = Model::load(&self.path, variant, Load::Simulated)?;
        let room = budget::room(
            &self.division,
            &simulated,
            variant,
            shape,
            self.pinned_bytes,
        )?;
        drop(simulated);
        self.set_room(room);
        if self.pinned_bytes == 0 {
            self.start_reading_pinned();
        }
        self.cache.memory.wait_for_all()
    }

    fn start_reading_pinned(&mut self) {
        let memory = &mut self.cache.memory;
        for tensor in &self.division.pinned {
            if let Some(span) = memory.span(&tensor.name) {
                memory.read(&span, ReadTag::UNNAMED);
                self.pinned_bytes += span.bytes();
            }
        }
    }

    /// Lowers the room for paged weights to this share of them.
    pub fn limit_to_share(&mut self, share: f64) {
        let limit = (share * self.cache.units.total_bytes() as f64) as u64;
        self.set_room(self.cache.room.min(limit));
    }

    fn set_room(&mut self, room: u64) {
        self.cache.room = room;
        if let Schedule::Dense(stream) = &mut self.schedule {
            stream.choose_streamed(&self.cache.units, room);
        }
    }

    /// Sets which experts are kept when room runs out.
    pub fn set_policy(&mut self, policy: Policy) {
        self.cache.ranking.policy = policy;
    }

    /// What the pager has done since this was last asked.
    pub fn take_counts(&mut self) -> Counts {
        self.cache.take_counts()
    }

    /// Credits each expert with its expected uses, and reads the most used as far as there is room.
    pub fn warm(&mut self, hints: Vec<ExpertHint>) -> Result<()> {
        if let Schedule::Experts(_) = self.schedule {
            experts::warm(&mut self.cache, hints);
        }
        self.cache.memory.wait_for_all()
    }
}

impl Observer for Pager {
    /// Makes sure that a node's weights are there before it runs, and says whether to pause after.
    fn wants(&mut self, node: &Node) -> Result<bool> {
        match &mut self.schedule {
            Schedule::Experts(follower) => follower.before_node(&mut self.cache, node),
            Schedule::Dense(stream) => stream.before_node(&mut self.cache, node),
        }
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        match &mut self.schedule {
            Schedule::Experts(follower) => follower.after_node(&mut self.cache, node),
            Schedule::Dense(stream) => stream.after_entering_layer(&mut self.cache),
        }
    }
}
