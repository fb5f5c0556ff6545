//! The stock presets that a searched file is held against.

use super::record::MadeBy;
use super::writing::Design;
use crate::llama::quantize::{Mix, Preset};
use crate::model::ModelFile;
use crate::model::gguf::{Tensor, Writer};
use crate::weights::output::Origin;
use anyhow::Result;
use rayon::prelude::*;

/// The presets that people publish, from the smallest on. Of two with the same size on some model,
/// the later counts as the nearer.
const PUBLISHED: &[&str] = &[
    "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "q2_k_s", "q2_k", "iq3_xxs", "iq3_xs",
    "q3_k_s", "iq3_s", "iq3_m", "q3_k_m", "q3_k_l", "iq4_xs", "q4_0", "iq4_nl", "q4_k_s", "q4_k_m",
    "q4_1", "q5_0", "q5_k_s", "q5_k_m", "q5_1", "q6_k", "q8_0",
];

/// A preset as llama-quantize would apply it to one model, with an importance matrix.
pub struct Stock {
    pub preset: Preset,
    pub tensors: Vec<Tensor>,
    /// Of the file, without any record of its origin.
    pub bytes: u64,
}

impl Stock {
    pub fn named(source: &ModelFile, name: &str) -> Result<Self> {
        let preset = Preset::named(name, true)?;
        let tensors = Mix::stock(preset, true).plan(source)?.tensors;
        let bytes = Writer::file_length(&Origin::stock_metadata(source, preset), &tensors);
        Ok(Self {
            preset,
            tensors,
            bytes,
        })
    }

    pub fn design(&self, made_by: MadeBy) -> Design {
        Design {
            tensors: self.tensors.clone(),
            made_by,
            preset: self.preset,
        }
    }
}

/// The published presets, from the smallest file to the largest.
pub struct Ladder {
    pub steps: Vec<Stock>,
}

impl Ladder {
    pub fn of(source: &ModelFile) -> Result<Self> {
        let plan = |name: &&str| Stock::named(source, name);
        let mut steps: Vec<Stock> = PUBLISHED.par_iter().map(plan).collect::<Result<_>>()?;
        steps.sort_by_key(|stock| stock.bytes);
        Ok(Self { steps })
    }

    /// The preset whose tensors are nearest to these in size.
    pub fn nearest_to(&self, tensors: &[Tensor]) -> &Stock {
        let total = |tensors: &[Tensor]| tensors.iter().map(|tensor| tensor.bytes).sum::<u64>();
        let any = &self.steps[0];
        let header_bytes = any.bytes - total(&any.tensors);
        self.nearest_in_bytes(header_bytes + total(tensors))
    }

    /// The preset whose file is nearest to this size.
    pub fn nearest_in_bytes(&self, bytes: u64) -> &Stock {
        let from_largest = self.steps.iter().rev();
        let nearest = from_largest.min_by_key(|stock| stock.bytes.abs_diff(bytes));
        nearest.expect("the list of presets is not empty")
    }

    /// The smallest preset whose file is larger.
    pub fn next_above(&self, bytes: u64) -> Option<&Stock> {
        self.steps.iter().find(|stock| stock.bytes > bytes)
    }
}
