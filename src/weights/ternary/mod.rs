//! Re-encodes the routed experts of a mixture-of-experts (MoE) model as -1, 0 and +1.
//!
//! This only encodes: the result is scored like any other variant. Start reading at [`convert`].

mod activations;
mod calibration;
mod conversion;
pub mod encoder;
mod layerwise;
mod layout;
mod metadata;
mod options;
mod outcome;
mod partial;
mod preview;
mod ranking;
pub(super) mod recipe;
mod rest;
mod sizing;
pub mod speed;

pub use conversion::convert;
pub use options::{DEFAULT_TOKENS, DEFAULT_TYPE, Options, Selection};
pub use outcome::{LayerCost, LayerFit, Ternary};
pub use preview::{Sampled, sample};
pub use sizing::{Needs, needs};

/// The most tokens of calibration text that go through a layer at once.
const CHUNK_TOKENS: usize = 512;
