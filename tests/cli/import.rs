//! Importing safetensors.
