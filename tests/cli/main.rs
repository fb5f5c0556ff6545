//! The command as its users run it, through real llama.cpp. All tests are in one binary, since each
//! further one would link llama.cpp again.
//!
//! Tests that need released builds of llama.cpp, Slurm or a download are marked as ignored, so that
//! `cargo test` passes offline. `make test` installs the tools and runs those too.

mod action;
mod answers;
mod architectures;
mod browser;
mod corpus;
mod data;
#[cfg(any(
    feature = "cuda",
    feature = "metal",
    feature = "rocm",
    feature = "vulkan"
))]
mod devices;
mod errors;
mod evidence;
mod figures;
mod formats;
mod fuzz;
mod gate;
mod hub;
mod imatrix;
mod import;
mod kv;
mod kv_architectures;
mod layouts;
mod manual;
mod memory;
mod models;
mod outputs;
mod paging;
mod programs;
mod quantize;
mod released;
mod reports;
mod sandbox;
mod score;
mod serve;
mod servers;
mod size;
mod slurm;
mod sooner;
mod structure;
mod suppression;
mod sweep;
mod tasks;
mod templates;
mod ternary;
