//! What users type, parsed once into types: variant specs, sizes, settings and TOML configs.

pub mod config;
pub mod quantity;
pub mod settings;
mod variant;

pub use variant::{Cache, Label, Placement, Recipe, RecordedSpec, Source, Variant, is_float_type};
