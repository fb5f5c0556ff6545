//! What users type, parsed once into types: variant specs, sizes, flags and TOML configs.

pub mod config;
pub mod flag;
pub mod quantity;

mod variant;

pub use variant::{Cache, Label, Placement, Recipe, RecordedSpec, Source, Variant, is_float_type};
