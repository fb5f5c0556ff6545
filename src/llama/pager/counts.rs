//! The tally of what a pager has done.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Units that a batch needed and found resident.
    pub hits: u64,
    pub misses: u64,
    pub loads: u64,
    pub evictions: u64,
    pub bytes_read: u64,
}

impl Counts {
    /// The sum of both, field by field.
    pub fn plus(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            loads: self.loads + other.loads,
            evictions: self.evictions + other.evictions,
            bytes_read: self.bytes_read + other.bytes_read,
        }
    }

    /// The share of needed units that were resident. `None` if none was needed.
    pub fn hit_rate(&self) -> Option<f64> {
        let needed = self.hits + self.misses;
        (needed > 0).then(|| self.hits as f64 / needed as f64)
    }

    /// Counts one unit that a batch needs.
    pub(super) fn count_need(&mut self, is_resident: bool) {
        if is_resident {
            self.hits += 1;
        } else {
            self.misses += 1;
        }
    }
}
