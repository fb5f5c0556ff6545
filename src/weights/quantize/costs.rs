//! The predicted KLD of any choice of types, and the best choice within a budget.
//!
//! A tensor's cost in a type is its probed KLD, scaled by that type's error over the probe's.
//! Costs add up. Predictions only choose what to measure, and are never reported.

use super::errors::{InType, relative_errors};
use super::ledger::Ledger;
use super::parts::{Allocation, Part};
use super::search::{self, Choice};
use crate::ggml::TensorType;
use crate::weights::encoder::Encoder;
use anyhow::Result;

/// The fewest bits that the search starts with. Coarser types are slow to compare.
const FIRST_LEAST_BITS: f64 = 4.0;
/// How far below its chosen type each tensor must have had options.
const LOOK_BELOW_BITS: f64 = 0.9;

#[derive(Clone)]
pub struct Costs<'a> {
    pub parts: &'a [Part],
    pub encoder: &'a Encoder<'a>,
    pub ledger: &'a Ledger,
    /// For each part, its KLD in its probe's type.
    pub sensitivities: Vec<f64>,
}

impl Costs<'_> {
    /// The cost of each part in its type.
    pub fn of_each(&self, allocation: &Allocation) -> Result<Vec<f64>> {
        let single_types: Vec<_> = allocation.iter().map(|&kind| vec![kind]).collect();
        let choices = self.choices(&single_types)?;
        Ok(choices.iter().map(|only| only[0].cost).collect())
    }

    pub fn of_all(&self, allocation: &Allocation) -> Result<f64> {
        Ok(self.of_each(allocation)?.iter().sum())
    }

    /// The types of least cost that take at most `budget` bytes. `None` if there are none.
    pub fn allocate(&self, budget: u64) -> Result<Option<Allocation>> {
        let mut least_bits = vec![FIRST_LEAST_BITS; self.parts.len()];
        let mut tried = Vec::new();
        let mut found = None;
        loop {
            let offered = self.types_from(&least_bits);
            if offered != tried {
                found = self.search_among(&offered, budget)?;
            } else if found.is_some() || least_bits.iter().all(|&bits| bits <= 0.0) {
                return Ok(found);
            }
            for (index, bits) in least_bits.iter_mut().enumerate() {
                let chosen_bits = found.as_ref().map_or(*bits, |types| types[index].bits());
                *bits = bits.min(chosen_bits - LOOK_BELOW_BITS);
            }
            tried = offered;
        }
    }

    /// Each part's types of at least so many bits, and always its largest.
    fn types_from(&self, least_bits: &[f64]) -> Vec<Vec<TensorType>> {
        let mut offered = Vec::new();
        for (part, &least) in self.parts.iter().zip(least_bits) {
            let too_coarse = part.types.partition_point(|kind| kind.bits() < least);
            offered.push(part.types[too_coarse.min(part.types.len() - 1)..].to_vec());
        }
        offered
    }

    fn search_among(&self, offered: &[Vec<TensorType>], budget: u64) -> Result<Option<Allocation>> {
        let Some(chosen) = search::cheapest_within(&self.choices(offered)?, budget) else {
            return Ok(None);
        };
        let types = offered.iter().zip(chosen);
        Ok(Some(types.map(|(types, index)| types[index]).collect()))
    }

    fn choices(&self, offered: &[Vec<TensorType>]) -> Result<Vec<Vec<Choice>>> {
        let mut roundings = Vec::new();
        for (part, types) in self.parts.iter().zip(offered) {
            roundings.extend(types.iter().map(|&kind| InType { part, kind }));
        }
        let errors = relative_errors(self.encoder, self.ledger, &roundings)?;

        let mut measured = roundings.iter().zip(errors);
        let mut items = Vec::new();
        for (types, sensitivity) in offered.iter().zip(&self.sensitivities) {
            let as_choice = |(rounding, error): (&InType, f64)| Choice {
                bytes: rounding.part.bytes_in(rounding.kind),
                cost: sensitivity * error,
            };
            items.push(measured.by_ref().take(types.len()).map(as_choice).collect());
        }
        Ok(items)
    }
}
