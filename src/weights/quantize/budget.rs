//! From the size of files to the bytes that the search may spend, and back.

use super::costs::Costs;
use super::options::Goal;
use super::parts::{Allocation, Parts};
use super::record::MadeBy;
use super::stock::{Ladder, Stock};
use super::writing::{Design, Packaging};
use crate::spec::quantity::exact_size;
use crate::wording::size;
use anyhow::{Context, Result, ensure};

/// Knows how large the output is for any choice of types.
pub struct Sizing<'a> {
    pub packaging: Packaging<'a>,
    pub parts: Parts,
    pub ladder: Ladder,
}

/// The most that one output may take.
pub struct Budget {
    /// Of all its files together.
    pub bytes: u64,
    /// The preset whose size that is, if the user named one.
    pub like: Option<Stock>,
}

impl Sizing<'_> {
    pub fn design(&self, allocation: &Allocation) -> Result<Design> {
        let tensors = self.parts.tensors(allocation)?;
        Ok(Design {
            preset: self.ladder.nearest_to(&tensors).preset,
            made_by: MadeBy::Measured,
            tensors,
        })
    }

    /// The size of the output's files.
    pub fn bytes_of(&self, allocation: &Allocation) -> Result<u64> {
        Ok(self.packaging.layout(&self.design(allocation)?)?.bytes())
    }

    pub fn smallest_bytes(&self) -> Result<u64> {
        self.bytes_of(&self.parts.smallest())
    }

    pub fn largest_bytes(&self) -> Result<u64> {
        self.bytes_of(&self.parts.largest())
    }

    /// What the output takes beside its parts: headers, and the tensors that cannot change.
    fn overhead(&self) -> Result<u64> {
        Ok(self.smallest_bytes()? - self.parts.bytes(&self.parts.smallest()))
    }

    /// The types of least cost whose files take at most `bytes`.
    pub fn allocate(&self, costs: &Costs, bytes: u64) -> Result<Allocation> {
        let mut for_parts = bytes.saturating_sub(self.overhead()?);
        loop {
            let allocation = costs.allocate(for_parts)?;
            let allocation = allocation.context("no types fit; raise the size a little")?;
            // Larger tensors can take more shards, and each has a header.
            let excess = self.bytes_of(&allocation)?.saturating_sub(bytes);
            if excess == 0 {
                return Ok(allocation);
            }
            for_parts = self.parts.bytes(&allocation).saturating_sub(excess);
        }
    }

    /// Whether a preset could be written in `bytes`, and in shards of the size that was asked for.
    pub fn stock_fits(&self, stock: &Stock, bytes: u64) -> bool {
        let layout = self.packaging.layout(&stock.design(MadeBy::StockWon));
        layout.is_ok_and(|layout| layout.bytes() <= bytes)
    }

    /// Whether a preset keeps to the types that the user allows.
    pub fn allows(&self, stock: &Stock) -> Result<bool> {
        if self.packaging.options.types.is_empty() {
            return Ok(true);
        }
        let types = self.parts.allocation_in(&stock.tensors)?;
        let mut pairs = self.parts.list.iter().zip(types);
        Ok(pairs.all(|(part, kind)| part.types.contains(&kind)))
    }

    /// `None` for a goal that is no size. Refuses a size that cannot be reached.
    pub fn budget_of(&self, goal: &Goal) -> Result<Option<Budget>> {
        let source = self.packaging.source;
        let smallest = self.design(&self.parts.smallest())?;
        let smallest_bytes = self.smallest_bytes()?;
        let mut like = None;
        let bytes = match goal {
            Goal::Size(bytes) => *bytes,
            Goal::Bits(bits) => {
                let spare_bits = (bits - smallest.bits_per_weight()) * source.parameters() as f64;
                smallest_bytes.saturating_add_signed((spare_bits / 8.0).floor() as i64)
            }
            Goal::Like(name) => like.insert(Stock::named(source, name)?).bytes,
            Goal::MaxKld(_) | Goal::Given(_) => return Ok(None),
        };

        let limited = !self.packaging.options.types.is_empty();
        ensure!(
            bytes >= smallest_bytes,
            "{} cannot be made as small as {}: the smallest file{} takes {} ({smallest_bytes} \
             bytes); ask for --size {} or --bits {:.2}",
            source.name(),
            size(bytes),
            if limited { " in these --types" } else { "" },
            size(smallest_bytes),
            exact_size(smallest_bytes.next_multiple_of(1 << 10)),
            (smallest.bits_per_weight() * 100.0).ceil() / 100.0
        );
        Ok(Some(Budget { bytes, like }))
    }
}
