//! What users type, parsed once into types: variant specs, sizes, settings and TOML configs.

pub mod config;
pub mod quantity;
pub mod settings;
mod variant;

pub use variant::Variant;
