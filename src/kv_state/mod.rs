//! Saving, restoring and looking inside the KV cache.

pub mod attribution;
pub mod diff;
pub mod export;
pub mod file;
pub mod layout;
pub mod restoring;
mod runner;
pub mod shape;
pub mod tensors;
pub mod ttft;

pub use runner::{LiveCache, Runner};
