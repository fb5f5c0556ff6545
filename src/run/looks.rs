//! Measures in steps, so that a verdict can end a run as soon as it is sure.

use super::Run;
use crate::axis::Coverage;
use crate::record::Record;
use crate::stats::sequential::{CHUNK_LOOKS, ITEM_LOOKS};
use anyhow::Result;

/// Of what a verdict wants more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wanted {
    pub chunks: bool,
    pub items: bool,
}

impl Run {
    /// The numbers of chunks after which a verdict may be sought.
    pub fn looks(&self) -> Vec<usize> {
        let planned = self.full_coverage().chunks;
        let least = self.request.least_chunks.unwrap_or(planned).min(planned);
        let mut looks = CHUNK_LOOKS.of(planned);
        looks.retain(|&chunks| chunks >= least);
        looks
    }

    /// Measures every cell, and after each look goes on with what is `wanted` of its record.
    pub fn measure_while(&mut self, mut wanted: impl FnMut(&Record) -> Wanted) -> Result<Record> {
        self.vet()?;
        let full = self.full_coverage();
        let mut chunk_looks = self.looks().into_iter();
        let mut item_looks = ITEM_LOOKS.of(full.items).into_iter();
        let mut coverage = Coverage {
            chunks: chunk_looks.next().unwrap_or(0),
            items: item_looks.next().unwrap_or(0),
            ..full
        };
        loop {
            self.measure(&self.cells(), coverage)?;
            let record = self.record()?;

            let reached = coverage;
            let Wanted { chunks, items } = wanted(&record);
            if chunks {
                coverage.chunks = chunk_looks.next().unwrap_or(full.chunks);
            }
            if items {
                coverage.items = item_looks.next().unwrap_or(full.items);
            }
            if coverage == reached {
                return Ok(record);
            }
        }
    }

    pub fn measure_all(&mut self) -> Result<Record> {
        self.vet()?;
        self.measure(&self.cells(), self.full_coverage())?;
        self.record()
    }
}
