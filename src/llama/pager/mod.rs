//! Runs a model in less memory than its weights take, with the same output, by following llama.cpp's
//! evaluation callback. A unit, which is read and evicted as one, is an expert or a dense layer.

mod budget;
mod intercept;
pub(super) mod memory;
mod ranking;
mod readers;

pub use budget::{resident_bytes, shortage, streamed_bytes};
pub use ranking::Policy;
pub use readers::disk_bandwidth;

use super::graph::{Node, Observer};
use super::{Load, Model, Shape};
use crate::model::ModelFile;
use crate::model::gguf::layer_of;
use crate::spec::Variant;
use anyhow::{Context, Result, ensure};
use budget::Division;
use memory::{Memory, Span};
use ranking::Ranking;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

/// A batch counts as at most this many tokens, so that one long prefill does not erase what was learned.
const BATCH_TOKENS: f64 = 8.0;
/// Each moved span can cost two of the 65,530 mappings that Linux allows a process.
const MOST_MOVED_SPANS: usize = 25_000;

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
    pub fn plus(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            loads: self.loads + other.loads,
            evictions: self.evictions + other.evictions,
            bytes_read: self.bytes_read + other.bytes_read,
        }
    }

    pub fn hit_rate(&self) -> Option<f64> {
        (self.hits + self.misses > 0).then(|| self.hits as f64 / (self.hits + self.misses) as f64)
    }
}

pub struct Pager {
    path: PathBuf,
    division: Division,
    memory: Memory,
    /// Each unit's spans, with the tag that reads of their tensor carry.
    units: Vec<Vec<(Span, usize)>>,
    units_of_layer: BTreeMap<usize, Range<usize>>,
    tags: HashMap<String, usize>,
    ranking: Ranking,
    room: u64,
    used: u64,
    /// Of a dense model: the layers that do not stay, in order.
    streamed: Vec<usize>,
    layer: Option<usize>,
    /// The address of the routing result that the resident experts were read for.
    routed: usize,
    pinned_bytes: u64,
    counts: Counts,
}

impl Pager {
    pub(super) fn load(file: &ModelFile, variant: &Variant) -> Result<(Rc<Model>, Self)> {
        let ((model, mut memory), division) = (Memory::load(file, variant)?, Division::of(file));
        let (mut units, mut units_of_layer, mut tags) =
            (Vec::new(), BTreeMap::new(), HashMap::new());
        for (&layer, tensors) in &division.layers {
            let parts = if division.by_expert {
                tensors[0].shape[2] as usize
            } else {
                1
            };
            let mut spans = Vec::new();
            for (tensor, span) in tensors
                .iter()
                .filter_map(|tensor| Some((tensor, memory.span(&tensor.name)?)))
            {
                ensure!(
                    !division.by_expert || tensor.shape[2] == parts as u64,
                    "the tensors of layer {layer} hold different numbers of experts"
                );
                spans.push((span, tags.len()));
                tags.insert(tensor.name.clone(), tags.len());
            }
            units_of_layer.insert(layer, units.len()..units.len() + parts);
            units.extend((0..parts).map(|part| {
                spans
                    .iter()
                    .map(|(span, tag)| (span.part(part, parts), *tag))
                    .collect::<Vec<_>>()
            }));
        }
        memory.moves_pages = units.iter().map(Vec::len).sum::<usize>() <= MOST_MOVED_SPANS;
        let pager = Self {
            path: file.path().into(),
            ranking: Ranking::new(units.len()),
            division,
            memory,
            units,
            units_of_layer,
            tags,
            room: 0,
            used: 0,
            streamed: Vec::new(),
            layer: None,
            routed: 0,
            pinned_bytes: 0,
            counts: Counts::default(),
        };
        Ok((model, pager))
    }

    /// Called before a context is made. Only one context may be alive at a time.
    pub(super) fn make_room_for(&mut self, variant: &Variant, shape: Shape) -> Result<()> {
        self.memory.wait(None)?;
        self.evict_all_but(|_| false, None);
        let simulated = Model::load(&self.path, variant, Load::Simulated)?;
        self.set_room(
            self.division
                .room(&simulated, variant, shape, self.pinned_bytes)?,
        );
        drop(simulated);
        if self.pinned_bytes == 0 {
            for span in self
                .division
                .pinned
                .iter()
                .filter_map(|tensor| self.memory.span(&tensor.name).cloned())
                .collect::<Vec<_>>()
            {
                self.memory.read(&span, usize::MAX);
                self.pinned_bytes += span.bytes();
            }
        }
        self.memory.wait(None)
    }

    /// Lowers the room for paged weights to this share of them.
    pub fn limit_to_share(&mut self, share: f64) {
        self.set_room(self.room.min((share * self.paged_bytes() as f64) as u64));
    }

    fn paged_bytes(&self) -> u64 {
        (0..self.units.len()).map(|unit| self.bytes(unit)).sum()
    }

    /// A dense model's streamed layers are spread out, so that each is read while the others compute.
    fn set_room(&mut self, room: u64) {
        self.room = room;
        let (layers, largest) = (
            self.units.len(),
            (0..self.units.len())
                .map(|unit| self.bytes(unit))
                .max()
                .unwrap_or(0)
                .max(1),
        );
        let count = if self.division.by_expert || self.paged_bytes() <= room {
            0
        } else {
            layers.saturating_sub(((room / largest) as usize).saturating_sub(2))
        };
        self.streamed = (0..count).map(|index| index * layers / count).collect();
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.ranking.policy = policy;
    }

    pub fn take_counts(&mut self) -> Counts {
        Counts {
            bytes_read: std::mem::take(&mut self.memory.bytes_read),
            ..std::mem::take(&mut self.counts)
        }
    }

    /// A hint: reads the experts of most weight, as far as there is room, and credits each with its weight in uses.
    pub fn warm(&mut self, mut experts: Vec<(usize, usize, f64)>) -> Result<()> {
        experts.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        for (layer, expert, uses) in experts
            .into_iter()
            .filter(|expert| self.division.by_expert && expert.2 > 0.0)
        {
            let Some(unit) = self
                .units_of_layer
                .get(&layer)
                .and_then(|units| units.clone().nth(expert))
            else {
                continue;
            };
            self.ranking.count_uses(unit, uses);
            bytes += self.bytes(unit);
            chosen.extend((bytes <= self.room).then_some(unit));
        }
        chosen.sort_unstable();
        self.bring(&chosen);
        self.memory.wait(None)
    }

    fn bytes(&self, unit: usize) -> u64 {
        self.units[unit]
            .iter()
            .map(|(span, _)| span.own_bytes())
            .sum()
    }

    fn evict(&mut self, spared: impl Fn(usize) -> bool, heir: Option<usize>) -> bool {
        let Some(victim) = self.ranking.evict(spared) else {
            return false;
        };
        for (index, (span, _)) in self.units[victim].iter().enumerate() {
            self.memory.release(
                span,
                heir.and_then(|heir| self.units[heir].get(index))
                    .map(|(span, _)| span),
            );
        }
        self.used -= self.bytes(victim);
        self.counts.evictions += 1;
        true
    }

    fn evict_all_but(&mut self, spared: impl Fn(usize) -> bool, mut heir: Option<usize>) {
        while self.evict(&spared, heir.take()) {}
    }

    /// Starts reading those of the ascending `wanted` that are missing. No other unit may be in use or being read.
    fn bring(&mut self, wanted: &[usize]) {
        let missing: Vec<usize> = wanted
            .iter()
            .copied()
            .filter(|&unit| !self.ranking.holds(unit))
            .collect();
        for &unit in &missing {
            let mut heir = Some(unit);
            while self.used + self.bytes(unit) > self.room
                && self.evict(|other| wanted.binary_search(&other).is_ok(), heir.take())
            {
            }
            self.admit(unit);
        }
        // Tensor by tensor, so that the first product can run while the later ones are still being read.
        for tensor in 0..missing
            .iter()
            .map(|&unit| self.units[unit].len())
            .max()
            .unwrap_or(0)
        {
            missing
                .iter()
                .filter_map(|&unit| self.units[unit].get(tensor))
                .for_each(|(span, tag)| self.memory.read(span, *tag));
        }
    }

    fn admit(&mut self, unit: usize) {
        self.ranking.admit(unit);
        self.used += self.bytes(unit);
        self.counts.loads += 1;
    }

    fn fetch(&mut self, unit: usize) {
        if !self.ranking.holds(unit) {
            self.admit(unit);
            self.units[unit]
                .iter()
                .for_each(|(span, tag)| self.memory.read(span, *tag));
        }
    }

    fn count(&mut self, hit: bool) {
        *(if hit {
            &mut self.counts.hits
        } else {
            &mut self.counts.misses
        }) += 1;
    }

    fn route(&mut self, node: &Node, layer: usize) -> Result<()> {
        let (Some(units), ids) = (self.units_of_layer.get(&layer).cloned(), node.indices()?) else {
            return Ok(());
        };
        self.memory.wait(None)?;
        let tokens = (ids.len() / node.shape()[0].max(1)).max(1) as f64;
        if self.layer.replace(layer).is_none_or(|last| layer <= last) {
            self.ranking.advance(tokens.min(BATCH_TOKENS));
        }
        let mut uses = BTreeMap::new();
        for id in ids {
            *uses
                .entry(
                    units
                        .clone()
                        .nth(id as usize)
                        .context("the router chose an expert that the model lacks")?,
                )
                .or_insert(0.0) += tokens.min(BATCH_TOKENS) / tokens;
        }
        if self.ranking.policy == Policy::None {
            self.evict_all_but(|_| false, None);
        }
        for (&unit, &uses) in &uses {
            self.count(self.ranking.holds(unit));
            self.ranking.count_uses(unit, uses);
        }
        self.bring(&uses.into_keys().collect::<Vec<_>>());
        self.routed = node.address();
        Ok(())
    }

    /// All earlier layers have run: the streamed ones make way for the next.
    fn enter(&mut self, unit: usize) -> Result<()> {
        let streamed = self.streamed.clone();
        self.count(!streamed.contains(&unit));
        self.fetch(unit);
        if let Some(&next) = streamed
            .iter()
            .find(|&&next| next > unit)
            .or(streamed.first())
        {
            // A layer that an abandoned batch never used may still be being read.
            for &stale in streamed
                .iter()
                .filter(|&&other| other != unit && other != next && self.ranking.holds(other))
            {
                self.units[stale]
                    .iter()
                    .try_for_each(|(_, tag)| self.memory.wait(Some(*tag)))?;
            }
            self.evict_all_but(
                |other| other == unit || other == next || !streamed.contains(&other),
                Some(next).filter(|&next| !self.ranking.holds(next)),
            );
            self.fetch(next);
        }
        Ok(())
    }
}

impl Observer for Pager {
    /// Makes sure that a node's weights are there before it runs, and says whether to pause after it.
    fn wants(&mut self, node: &Node) -> Result<bool> {
        if self.division.by_expert {
            let Some(&tag) = node
                .source(0)
                .filter(|_| node.is_expert_product())
                .and_then(|weights| self.tags.get(weights.name()))
            else {
                return Ok(node.routed_layer().is_some());
            };
            ensure!(
                node.source(2)
                    .is_some_and(|ids| ids.address() == self.routed),
                "this architecture routes in a way that the pager cannot follow; drop the RAM budget"
            );
            self.memory.wait(Some(tag))?;
            return Ok(self.memory.is_reading());
        }
        let mut entered = false;
        for source in node.sources() {
            let Some((layer, unit)) = layer_of(source.name())
                .and_then(|layer| Some((layer, self.units_of_layer.get(&layer)?.start)))
            else {
                continue;
            };
            entered |= self.layer.replace(layer) != Some(layer);
            if let Some(&tag) = self.tags.get(source.name()) {
                self.fetch(unit);
                self.memory.wait(Some(tag))?;
            }
        }
        Ok(entered)
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        if self.division.by_expert {
            return node
                .routed_layer()
                .map_or(Ok(()), |layer| self.route(node, layer));
        }
        if let Some(unit) = self
            .layer
            .and_then(|layer| self.units_of_layer.get(&layer))
            .map(|units| units.start)
        {
            self.enter(unit)?;
        }
        Ok(())
    }
}
