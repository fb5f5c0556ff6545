//! The metadata and tensors of each family of tiny models.
//!
//! To add a family, give it a variant of [`Family`] and a function that returns its [`Blueprint`].
//! Keys and tensors are written in the order in which they are listed.

mod basic;
mod deepseek;
mod dimensions;
mod hybrids;
mod transformers;

use super::Tiny;
use crate::model::gguf::Value;
use dimensions::Dimensions;

/// The architecture of a tiny model.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    not(feature = "internals"),
    allow(dead_code, reason = "only tests use the other families")
)]
pub enum Family {
    /// Attention and one feed-forward network in every layer.
    Dense,
    /// A dense first layer, then routed and shared experts.
    Experts,
    /// Every other layer has a sliding window of 32 tokens.
    Window,
    /// A recurrent state in place of attention.
    Recurrent,
    /// Eight routed experts for each token in every layer, and no other.
    Granite,
    /// Recurrent and attention layers in turn, and experts whose gate and up are one tensor.
    Qwen35Moe,
    /// Sliding-window and global layers in turn, with heads of two sizes, and capped logits.
    Gemma4,
    /// Attention sinks, a sliding window in every other layer, and experts with biases.
    GptOss,
    /// MLA: the cache holds one compressed row for K and V.
    DeepSeek2,
    /// Layers that are only Mamba, only experts or only attention.
    NemotronHMoe,
    /// Short convolutions and attention in turn.
    Lfm2,
    /// A sliding window, and caches whose cells each stand for 4 or 128 tokens.
    DeepSeek4,
    /// LongRoPE: other RoPE factors in a context of more than 4,096 tokens.
    Phi3,
}

impl Family {
    /// The families that have all the traits of a widely used model. Their answers end, after a
    /// number of steps that differs from prompt to prompt.
    pub const RELEASED: [Self; 8] = [
        Self::Qwen35Moe,
        Self::Gemma4,
        Self::GptOss,
        Self::DeepSeek2,
        Self::NemotronHMoe,
        Self::Lfm2,
        Self::DeepSeek4,
        Self::Phi3,
    ];

    pub(super) fn is_released(self) -> bool {
        Self::RELEASED.contains(&self)
    }

    pub(super) fn blueprint(self, tiny: &Tiny) -> Blueprint {
        let size = Dimensions::of(tiny);
        match self {
            Self::Dense => basic::dense(tiny),
            Self::Experts => basic::experts(tiny),
            Self::Window => basic::window(tiny),
            Self::Recurrent => basic::recurrent(tiny),
            Self::Granite => basic::granite(tiny),
            Self::Qwen35Moe => hybrids::qwen35_moe(size),
            Self::Gemma4 => transformers::gemma4(size),
            Self::GptOss => transformers::gpt_oss(size),
            Self::DeepSeek2 => deepseek::version_2(size),
            Self::NemotronHMoe => hybrids::nemotron_h_moe(size),
            Self::Lfm2 => hybrids::lfm2(size),
            Self::DeepSeek4 => deepseek::version_4(size),
            Self::Phi3 => transformers::phi3(size),
        }
    }
}

/// What sets one family's files apart from the others'.
pub struct Blueprint {
    /// llama.cpp's name for the architecture, which also starts the keys of the metadata here.
    pub architecture: &'static str,
    /// The metadata that is written as f32.
    pub scales: Vec<(&'static str, f32)>,
    /// The metadata that is written as u32.
    pub counts: Vec<(&'static str, u64)>,
    /// The metadata of any other type.
    pub others: Vec<(&'static str, Value)>,
    /// Whether the token embeddings also serve as the output matrix.
    pub ties_output: bool,
    /// The name of the last norm.
    pub output_norm: &'static str,
    /// Its own tensors that belong to no layer.
    pub outside_layers: Vec<Part>,
    /// The tensors of each layer.
    pub layers: Vec<Vec<Part>>,
}

impl Default for Blueprint {
    fn default() -> Self {
        Self {
            architecture: "llama",
            scales: Vec::new(),
            counts: Vec::new(),
            others: Vec::new(),
            ties_output: false,
            output_norm: "output_norm.weight",
            outside_layers: Vec::new(),
            layers: Vec::new(),
        }
    }
}

/// A tensor's name, without any `blk.N.`, and its shape, with the row length first.
#[derive(Clone)]
pub struct Part {
    pub name: &'static str,
    pub shape: Vec<u64>,
}

pub fn part(name: &'static str, shape: impl Into<Vec<u64>>) -> Part {
    Part {
        name,
        shape: shape.into(),
    }
}
