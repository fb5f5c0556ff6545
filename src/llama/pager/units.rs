//! The table of a model's units, which are numbered from 0, layer by layer.

use super::division::Division;
use super::memory::{Memory, ReadTag, Span};
use crate::model::gguf::Tensor;
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// A unit's share of one tensor.
pub struct TensorPiece {
    pub span: Span,
    /// What every read of that tensor carries.
    pub tag: ReadTag,
}

#[derive(Default)]
pub struct Units {
    /// Each unit's pieces, in the order in which they are used.
    pieces: Vec<Vec<TensorPiece>>,
    by_layer: BTreeMap<usize, Range<usize>>,
    /// Each paged tensor's tag, by its name.
    tags: HashMap<String, ReadTag>,
}

impl Units {
    pub fn of(division: &Division, memory: &Memory) -> Result<Self> {
        let mut units = Self::default();
        for (&layer, tensors) in &division.layers {
            units.add_layer(layer, tensors, division, memory)?;
        }
        Ok(units)
    }

    fn add_layer(
        &mut self,
        layer: usize,
        tensors: &[Tensor],
        division: &Division,
        memory: &Memory,
    ) -> Result<()> {
        let count = division.units_in(&tensors[0]) as usize;
        let first = self.pieces.len();
        self.by_layer.insert(layer, first..first + count);
        self.pieces.resize_with(first + count, Vec::new);
        for tensor in tensors {
            let Some(whole) = memory.span(&tensor.name) else {
                continue;
            };
            ensure!(
                division.units_in(tensor) == count as u64,
                "the tensors of layer {layer} hold different numbers of experts"
            );
            let tag = ReadTag(self.tags.len());
            self.tags.insert(tensor.name.clone(), tag);
            for (index, pieces) in self.pieces[first..].iter_mut().enumerate() {
                let span = whole.part(index, count);
                pieces.push(TensorPiece { span, tag });
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.pieces.len()
    }

    /// How many pieces all units have together.
    pub fn piece_count(&self) -> usize {
        self.pieces.iter().map(Vec::len).sum()
    }

    pub fn pieces(&self, unit: usize) -> &[TensorPiece] {
        &self.pieces[unit]
    }

    /// A layer's experts, or the one unit of a dense layer. `None` if nothing of it is paged.
    pub fn of_layer(&self, layer: usize) -> Option<Range<usize>> {
        self.by_layer.get(&layer).cloned()
    }

    /// The unit of one expert, if the model has it.
    pub fn of_expert(&self, layer: usize, expert: usize) -> Option<usize> {
        self.of_layer(layer)?.nth(expert)
    }

    /// `None` for a tensor that is not paged.
    pub fn tag_of(&self, tensor: &str) -> Option<ReadTag> {
        self.tags.get(tensor).copied()
    }

    /// The memory that evicting a unit frees.
    pub fn bytes(&self, unit: usize) -> u64 {
        let pieces = self.pieces(unit).iter();
        pieces.map(|piece| piece.span.own_bytes()).sum()
    }

    pub fn total_bytes(&self) -> u64 {
        (0..self.count()).map(|unit| self.bytes(unit)).sum()
    }

    pub fn largest_bytes(&self) -> u64 {
        let sizes = (0..self.count()).map(|unit| self.bytes(unit));
        sizes.max().unwrap_or(0)
    }
}
