//! Safetensors as models.

mod tensors;
