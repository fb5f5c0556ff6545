//! llama.cpp in process, as safe types.
//!
//! llama-cpp-2 hides the pointers that the evaluation callback and the quantizer need, so models
//! and contexts sit directly on its low layer, llama-cpp-sys-2, here called `ffi`.

#![allow(unsafe_code)]

pub mod cache_kind;
pub mod compatibility;
mod context;
mod devices;
pub mod environment;
pub mod fitting;
pub mod graph;
mod graph_room;
pub mod kernel_timing;
pub mod layers;
mod load_report;
pub mod log;
mod long_rope;
pub mod memory;
mod model;
mod modules;
pub mod pager;
mod placement;
mod presets;
#[cfg(all(target_arch = "x86_64", unix, not(feature = "portable")))]
mod processor;
pub mod quantize;
pub mod readback;
pub mod replay;
pub mod tokenizer;
mod vocab;

pub use context::{Batch, Bookmark, Context, ROOM_STEP, Shape};
pub use devices::{IS_BUILT_FOR_GPU, devices, hardware, has_gpu};
pub use load_report::LoadReport;
pub use long_rope::LongRope;
pub use model::{Load, Model};
pub use modules::{code_files, code_hash};
pub use vocab::{Vocab, likeliest_allowed};

use crate::failure::OrBroke;
use anyhow::{Result, anyhow};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_sys_2 as ffi;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

/// The pinned release of the bindings, which fixes the llama.cpp commit.
/// llama.cpp's own version is too coarse.
pub const BINDINGS: &str = "llama-cpp-2 0.1.161";

/// Starts llama.cpp, unless that has been done.
fn start() -> Result<()> {
    static BACKEND: OnceLock<Result<LlamaBackend>> = OnceLock::new();
    let backend = BACKEND.get_or_init(|| {
        log::install();
        modules::load()?;
        Ok(LlamaBackend::init()?)
    });
    match backend {
        Ok(_) => Ok(()),
        Err(error) => Err(anyhow!("llama.cpp did not start: {error:#}")).or_broke(),
    }
}

/// The linked llama.cpp's version, with that of the bindings.
pub fn version() -> String {
    // SAFETY: it returns a static string.
    let own_version = unsafe { copy_c_string(ffi::llama_version()) };
    format!("{own_version} ({BINDINGS})")
}

/// The instruction sets and options that llama.cpp's kernels were built with.
pub fn cpu_features() -> Result<Vec<String>> {
    static SYSTEM_INFO: OnceLock<String> = OnceLock::new();
    start()?;
    // SAFETY: it returns its own static buffer, which the `OnceLock` lets only one call write.
    let info = SYSTEM_INFO.get_or_init(|| unsafe { copy_c_string(ffi::llama_print_system_info()) });
    Ok(readback::features(info))
}

/// Null gives an empty string.
///
/// # Safety
/// `text` must be null or point to a NUL-terminated string.
unsafe fn copy_c_string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_recorded_bindings_are_the_pinned_ones() {
        let version = super::BINDINGS.split(' ').next_back().unwrap();
        let entry = format!("name = \"llama-cpp-sys-2\"\nversion = \"{version}\"");
        assert!(include_str!("../../Cargo.lock").contains(&entry));
    }
}
