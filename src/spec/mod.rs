//! What users type, parsed once into types: variant specs, names on the hub, sizes, flags and
//! TOML configs.

pub mod config;
pub mod flag;
pub mod hub_name;
pub mod quantity;

mod variant;

pub use hub_name::HubName;
pub use variant::{
    ALL_LAYERS, AUTO, Kernels, Naming, Placement, Recipe, RecordedSpec, Source, Titled, Variant,
    is_float_type,
};
