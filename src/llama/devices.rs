//! The processors that this build can compute on.
//!
//! Only [`free_bytes`] asks a GPU about its memory. That makes a CUDA context, which takes hundreds
//! of MiB on the card for as long as the process lives.

use super::{copy_c_string, ffi};
use anyhow::Result;

/// Whether llama.cpp was built with kernels for a GPU, be one present or not.
pub const IS_BUILT_FOR_GPU: bool = cfg!(any(
    feature = "cuda",
    feature = "metal",
    feature = "rocm",
    feature = "vulkan",
    all(target_os = "macos", target_arch = "aarch64")
));

/// A processor that llama.cpp can compute on.
pub struct Device {
    /// llama.cpp's name for it, such as `CPU` or `CUDA0`.
    pub name: String,
    /// Its make and model.
    pub description: String,
    pub is_gpu: bool,
    pub(super) raw: ffi::ggml_backend_dev_t,
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.name, self.description)
    }
}

/// The devices of this machine that this build can use.
pub fn devices() -> Result<Vec<Device>> {
    super::start()?;
    // SAFETY: it takes no arguments.
    let count = unsafe { ffi::ggml_backend_dev_count() };
    Ok((0..count).map(device_at).collect())
}

/// `index` must be below the number of devices, or ggml aborts.
fn device_at(index: usize) -> Device {
    // SAFETY: ggml checks the index, and devices and their names are static.
    unsafe {
        let raw = ffi::ggml_backend_dev_get(index);
        let description = copy_c_string(ffi::ggml_backend_dev_description(raw));
        Device {
            name: copy_c_string(ffi::ggml_backend_dev_name(raw)),
            description: description.trim().into(),
            is_gpu: matches!(
                ffi::ggml_backend_dev_type(raw),
                ffi::GGML_BACKEND_DEVICE_TYPE_GPU | ffi::GGML_BACKEND_DEVICE_TYPE_IGPU
            ),
            raw,
        }
    }
}

/// Whether this build finds a GPU on this machine.
pub fn has_gpu() -> Result<bool> {
    Ok(devices()?.iter().any(|device| device.is_gpu))
}

/// This machine's devices in one line.
pub fn hardware() -> Result<String> {
    let described: Vec<String> = devices()?.iter().map(Device::to_string).collect();
    Ok(described.join("; "))
}

/// How much of its memory is free now. `None` if it does not say.
pub(super) fn free_bytes(device: &Device) -> Option<u64> {
    let mut free = 0;
    let mut total = 0;
    // SAFETY: the device is static, and both numbers outlive the call.
    unsafe { ffi::ggml_backend_dev_memory(device.raw, &mut free, &mut total) };
    (total > 0).then_some(free as u64)
}
