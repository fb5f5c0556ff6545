//! Everything about a run other than its variants and its texts.

use super::{AxisName, AxisSettings};
use crate::backend::{BackendKind, Capabilities};
use crate::input::cutting::Chunking;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// The prompts that are decoded together, unless fewer are asked for or fit.
pub const FULL_GROUP: NonZeroUsize = NonZeroUsize::new(32).unwrap();

fn full_group() -> NonZeroUsize {
    FULL_GROUP
}

/// How a run measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    /// Of every side whose spec names none.
    pub backend: BackendKind,
    pub axes: Vec<AxisName>,
    /// Tokens in a chunk.
    pub ctx: usize,
    /// Tokens of plain text that a chunk prefills before scoring starts.
    pub depth: usize,
    /// Chunks asked for; null for all.
    pub chunks: Option<usize>,
    pub n_predict: usize,
    /// The most prompts that are decoded together. The number of sequences in a batch changes its
    /// logits, so all sides share it.
    #[serde(default = "full_group")]
    pub group_size: NonZeroUsize,
    /// Whether the tokens that all prompts of a group start with are computed once, which rounds
    /// differently.
    #[serde(default)]
    pub shared_prefix: bool,
    pub seed: u64,
    pub exact: bool,
    pub floor: bool,
    pub threads: usize,
    /// The context at which memory is reported.
    pub at_ctx: usize,
    pub raw: bool,
    pub parse_special: bool,
    pub chat_template_kwargs: serde_json::Map<String, serde_json::Value>,
    #[serde(flatten)]
    pub of_axes: AxisSettings,
    pub per_token: bool,
    pub speed: bool,
    /// Whether candidates also answer freely, past their first divergence.
    pub free_answers: bool,
}

impl Settings {
    /// The most tokens in an answer on this axis.
    pub fn n_predict_of(&self, axis: AxisName) -> usize {
        match axis {
            AxisName::Task => self.of_axes.task.n_predict,
            _ => self.n_predict,
        }
    }

    pub fn runs(&self, axis: AxisName) -> bool {
        self.axes.contains(&axis)
    }

    /// The axes that run, in their usual order.
    pub fn running_axes(&self) -> impl Iterator<Item = AxisName> {
        AxisName::all().filter(|&axis| self.runs(axis))
    }

    pub fn capabilities(&self) -> Capabilities {
        self.backend.driver().capabilities()
    }

    pub fn chunking(&self) -> Chunking {
        Chunking {
            ctx: self.ctx,
            depth: self.depth,
            chunks: self.chunks,
            parse_special: self.parse_special,
        }
    }
}
