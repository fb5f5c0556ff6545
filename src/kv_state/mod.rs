//! Saving, restoring and looking inside the KV cache.

pub mod attribution;
pub mod export;
pub mod file;
pub mod layout;
pub mod shape;
pub mod tensors;
pub mod ttft;
