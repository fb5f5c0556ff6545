//! The inherited variables that llama.cpp reads: those that workers lose, and those in the store
//! key.

use crate::backend::programs::process::overrides_flags;
use std::collections::BTreeMap;

/// What the names of llama.cpp's variables, and of its forks', start with.
pub const LLAMA_PREFIXES: [&str; 3] = ["GGML_", "LLAMA_", "TURBO_"];
/// They change no logit, and records are published, so a server's key must stay out of them.
const UNRECORDED: [&str; 2] = ["LLAMA_CPP_BIN_DIR", "LLAMA_API_KEY"];
const GPU_SELECTORS: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ONEAPI_DEVICE_SELECTOR",
    "VK_ICD_FILENAMES",
];

/// Whether llama.cpp or one of its forks might read a variable of this name.
pub fn concerns_llama(name: &str) -> bool {
    LLAMA_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_dropped(name: &str) -> bool {
    let switches_kernels =
        name.starts_with("GGML_CPU_TILED_MM") || name == "GGML_CPU_DISABLE_FUSION";
    switches_kernels || overrides_flags(name)
}

fn inherited() -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if concerns_llama(&name) {
            variables.insert(name.into(), value.to_string_lossy().into());
        }
    }
    variables
}

/// Those of `names` that are set, as `NAME=value`.
pub fn assignments(names: &[&str]) -> Vec<String> {
    let assignment = |name: &&str| Some(format!("{name}={}", std::env::var(name).ok()?));
    names.iter().filter_map(assignment).collect()
}

/// What chooses among this machine's GPUs. Identical cards differ in nothing else.
pub fn gpu_choice() -> Vec<String> {
    assignments(&GPU_SELECTORS)
}

/// The names of those that would silently change what is measured.
pub fn dropped() -> Vec<String> {
    inherited()
        .into_keys()
        .filter(|name| is_dropped(name))
        .collect()
}

/// Those that workers keep, and that can change a logit.
pub fn kept() -> BTreeMap<String, String> {
    let mut variables = inherited();
    variables.retain(|name, _| !is_dropped(name) && !UNRECORDED.contains(&name.as_str()));
    variables
}
