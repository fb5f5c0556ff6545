//! Safetensors as models: the importer, and the user's own converter.

mod converter;
mod folder;
mod goldens;
mod limits;
mod tensors;
mod types;
