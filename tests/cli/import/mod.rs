//! Safetensors as models.

mod folder;
mod goldens;
mod tensors;
