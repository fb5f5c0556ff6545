//! Paging a dense model: as many layers as fit stay in memory, and the rest are streamed, which is
//! to say read again for every batch.

use super::cache::Cache;
use super::units::Units;
use crate::llama::graph::Node;
use crate::model::gguf::layer_of;
use anyhow::Result;

/// One streamed layer computes while the next is read.
pub const STREAMED_AT_ONCE: usize = 2;

#[derive(Default)]
pub struct LayerStream {
    /// The units of the layers that do not stay, in order.
    streamed: Vec<usize>,
    /// The layer that the graph has reached.
    layer: Option<usize>,
}

impl LayerStream {
    /// Chooses the layers to stream, so that the rest fit in `room`. They are spread out, so that
    /// each is read while others compute.
    pub fn choose_streamed(&mut self, units: &Units, room: u64) {
        if units.total_bytes() <= room {
            self.streamed.clear();
            return;
        }
        let layers = units.count();
        let fitting = (room / units.largest_bytes().max(1)) as usize;
        let staying = fitting.saturating_sub(STREAMED_AT_ONCE);
        let count = layers.saturating_sub(staying);
        self.streamed = (0..count).map(|index| index * layers / count).collect();
    }

    /// Waits for the weights that a node needs. True if it is the first node of a layer.
    pub fn before_node(&mut self, cache: &mut Cache, node: &Node) -> Result<bool> {
        let mut enters_layer = false;
        for source in node.sources() {
            let Some(layer) = layer_of(source.name()) else {
                continue;
            };
            let Some(unit) = unit_of(cache, layer) else {
                continue;
            };
            if self.layer != Some(layer) {
                self.layer = Some(layer);
                enters_layer = true;
            }
            if let Some(tag) = cache.units.tag_of(source.name()) {
                cache.fetch(unit);
                cache.memory.wait_for(tag)?;
            }
        }
        Ok(enters_layer)
    }

    /// All earlier layers have run now, so the streamed ones make way for the next.
    pub fn after_entering_layer(&self, cache: &mut Cache) -> Result<()> {
        let Some(current) = self.layer.and_then(|layer| unit_of(cache, layer)) else {
            return Ok(());
        };
        let stays = |unit: usize| !self.streamed.contains(&unit);
        cache.counts.count_need(stays(current));
        cache.fetch(current);
        let Some(next) = self.streamed_after(current) else {
            return Ok(());
        };

        let is_needed = |unit: usize| unit == current || unit == next;
        // A layer that an abandoned batch never used may still be being read.
        for &unit in &self.streamed {
            if !is_needed(unit) && cache.holds(unit) {
                cache.wait_for_unit(unit)?;
            }
        }
        let heir = if cache.holds(next) { None } else { Some(next) };
        cache.evict_all_but(|unit| is_needed(unit) || stays(unit), heir);
        cache.fetch(next);
        Ok(())
    }

    /// The streamed layer that runs next, which after the last is the next batch's first.
    fn streamed_after(&self, current: usize) -> Option<usize> {
        let later = self.streamed.iter().find(|&&unit| unit > current);
        later.or(self.streamed.first()).copied()
    }
}

fn unit_of(cache: &Cache, layer: usize) -> Option<usize> {
    Some(cache.units.of_layer(layer)?.start)
}
