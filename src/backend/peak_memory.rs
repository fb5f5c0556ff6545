//! The memory that measuring a variant will take, worked out before any of it is taken.

use super::Demand;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// What one worker takes at its peak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeakMemory {
    pub host: MemoryNeed,
    /// On all GPUs together.
    pub gpu_bytes: u64,
    /// Whether the variant has a RAM budget that cannot hold one of its contexts.
    pub exceeds_own_budget: bool,
}

/// What is needed of main memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryNeed {
    pub weight_bytes: u64,
    /// The KV cache, the buffers, the logits, repacked weights and the program.
    pub working_bytes: u64,
}

impl MemoryNeed {
    pub fn bytes(self) -> u64 {
        self.weight_bytes.saturating_add(self.working_bytes)
    }
}

/// All that one side will be asked to do.
pub struct Duties<'a> {
    pub demand: Demand<'a>,
    pub threads: usize,
    /// Whether it records whole rows of logits.
    pub records_exactly: bool,
    /// Whether it is also fed each answer in one piece.
    pub follows_in_one_piece: bool,
}

/// Works peaks out from headers alone. It may keep a model from one call to the next.
pub trait Forecaster {
    fn peak_memory(
        &mut self,
        file: &ModelFile,
        variant: &Variant,
        duties: &Duties,
    ) -> Result<PeakMemory>;
}
