//! llama.cpp in process, as safe types. All of the crate's `unsafe` is in this folder.
//!
//! llama-cpp-2 hides the pointers that the evaluation callback and the quantizer need, so models and
//! contexts sit directly on its low layer, llama-cpp-sys-2.
#![allow(unsafe_code)]

pub mod compatibility;
mod context;
pub mod environment;
pub mod graph;
pub mod kernel_timing;
pub mod layers;
pub mod log;
mod model;
pub mod pager;
pub mod quantize;
pub mod readback;
#[cfg(target_os = "linux")]
mod scheduler;
pub mod tokenizer;
mod vocab;

pub use context::{Batch, Context, Shape};
pub use model::{Load, Model};
pub use vocab::Vocab;

use anyhow::{Result, ensure};
use llama_cpp_2::LlamaBackendDeviceType;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_sys_2 as sys;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

/// The pinned release of the bindings, which fixes the llama.cpp commit. llama.cpp's own version is too coarse.
pub const BINDINGS: &str = "llama-cpp-2 0.1.161";

fn start() -> Result<()> {
    static BACKEND: OnceLock<Option<LlamaBackend>> = OnceLock::new();
    crate::ggml::check_processor()?;
    let backend = BACKEND.get_or_init(|| {
        log::install();
        LlamaBackend::init().ok()
    });
    ensure!(backend.is_some(), "llama.cpp did not start");
    Ok(())
}

pub fn version() -> String {
    // SAFETY: it returns a static string.
    format!("{} ({BINDINGS})", unsafe { owned(sys::llama_version()) })
}

/// The instruction sets and options that llama.cpp's kernels were built with.
pub fn cpu_features() -> Result<Vec<String>> {
    start()?;
    static FEATURES: OnceLock<String> = OnceLock::new();
    // SAFETY: it returns its own static buffer, which the `OnceLock` lets only one call write.
    let info = FEATURES.get_or_init(|| unsafe { owned(sys::llama_print_system_info()) });
    Ok(readback::features(info))
}

pub struct Device {
    pub name: String,
    pub description: String,
    pub is_gpu: bool,
}

pub fn devices() -> Result<Vec<Device>> {
    start()?;
    let devices = llama_cpp_2::list_llama_ggml_backend_devices()
        .into_iter()
        .map(|device| Device {
            is_gpu: matches!(
                device.device_type,
                LlamaBackendDeviceType::Gpu | LlamaBackendDeviceType::IntegratedGpu
            ),
            name: device.name,
            description: device.description.trim().into(),
        });
    Ok(devices.collect())
}

/// This machine's devices in one line.
pub fn hardware() -> Result<String> {
    Ok(devices()?
        .iter()
        .map(|device| format!("{}: {}", device.name, device.description))
        .collect::<Vec<_>>()
        .join("; "))
}

/// # Safety
/// `text` must be null or point to a NUL-terminated string.
unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
    }
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_recorded_bindings_are_the_pinned_ones() {
        let version = super::BINDINGS.split(' ').next_back().unwrap();
        assert!(include_str!("../../Cargo.lock").contains(&format!(
            "name = \"llama-cpp-sys-2\"\nversion = \"{version}\""
        )));
    }
}
