//! The inherited variables that llama.cpp reads: those that workers lose, and those that go into the store key.

use crate::backend::programs::process::overrides_flags;
use std::collections::BTreeMap;

pub fn concerns_llama(name: &str) -> bool {
    ["GGML_", "LLAMA_", "TURBO_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

fn is_dropped(name: &str) -> bool {
    overrides_flags(name)
        || name.starts_with("GGML_CPU_TILED_MM")
        || name == "GGML_CPU_DISABLE_FUSION"
}

fn inherited() -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os().map(|(name, value)| {
        (
            name.to_string_lossy().into_owned(),
            value.to_string_lossy().into_owned(),
        )
    });
    all.filter(|(name, _)| concerns_llama(name))
}

/// Inherited variables that choose among this machine's GPUs. Identical cards differ in nothing else.
pub fn device_choice() -> BTreeMap<String, String> {
    const SELECTORS: [&str; 6] = [
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "ONEAPI_DEVICE_SELECTOR",
        "VK_ICD_FILENAMES",
    ];
    SELECTORS
        .iter()
        .filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)))
        .collect()
}

pub fn dropped() -> Vec<String> {
    inherited()
        .map(|(name, _)| name)
        .filter(|name| is_dropped(name))
        .collect()
}

/// Records are published, so the server's key is left out; it changes no logit.
pub fn kept() -> BTreeMap<String, String> {
    inherited()
        .filter(|(name, _)| {
            !is_dropped(name) && !["LLAMA_CPP_BIN_DIR", "LLAMA_API_KEY"].contains(&name.as_str())
        })
        .collect()
}
