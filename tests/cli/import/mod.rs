//! Safetensors as models.

mod folder;
mod goldens;
mod limits;
mod tensors;
mod types;
