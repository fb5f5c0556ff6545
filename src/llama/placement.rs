//! Which device holds which tensors: `override-tensor`, `n-cpu-moe` and `tensor-split`.

use super::{copy_c_string, devices, ffi};
use crate::spec::{Variant, quantity};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::CString;
use std::ptr::{null, null_mut};

/// A variant's placement of tensors, in the form that llama.cpp reads.
pub struct RawPlacement {
    /// The overrides point into these.
    patterns: Vec<CString>,
    /// Ends with an entry of nulls.
    overrides: Vec<ffi::llama_model_tensor_buft_override>,
    /// A share for each device that there could be. Empty if llama.cpp is to choose.
    split: Vec<f32>,
}

impl RawPlacement {
    pub fn of(variant: &Variant) -> Result<Self> {
        let mut patterns = Vec::new();
        let mut overrides = Vec::new();
        for rule in rules(variant)? {
            let buft = buffer_type_named(rule.buffer)?;
            let pattern = CString::new(rule.pattern)?;
            overrides.push(ffi::llama_model_tensor_buft_override {
                pattern: pattern.as_ptr(),
                buft,
            });
            patterns.push(pattern);
        }
        overrides.push(ffi::llama_model_tensor_buft_override {
            pattern: null(),
            buft: null_mut(),
        });
        let split = match &variant.placement.tensor_split {
            Some(shares) => parse_split(shares)?,
            None => Vec::new(),
        };
        Ok(Self {
            patterns,
            overrides,
            split,
        })
    }

    /// The list of overrides, or null if there are none.
    pub fn overrides(&self) -> *const ffi::llama_model_tensor_buft_override {
        if self.patterns.is_empty() {
            return null();
        }
        self.overrides.as_ptr()
    }

    /// The devices' shares, or null if none were given.
    pub fn split(&self) -> *const f32 {
        if self.split.is_empty() {
            return null();
        }
        self.split.as_ptr()
    }
}

/// Tensors whose names match `pattern` go to the buffer type named `buffer`.
struct Rule<'a> {
    pattern: String,
    buffer: &'a str,
}

/// The rules of `override-tensor`, then those that `n-cpu-moe` stands for.
fn rules(variant: &Variant) -> Result<Vec<Rule<'_>>> {
    let mut rules = Vec::new();
    let lists = variant.placement.override_tensor.iter();
    for rule in lists.flat_map(|list| list.split(',')) {
        let (pattern, buffer) = rule.rsplit_once('=').with_context(|| {
            format!("override-tensor `{rule}` is not PATTERN=BUFFER, such as exps=CPU")
        })?;
        rules.push(Rule {
            pattern: pattern.into(),
            buffer,
        });
    }
    for layer in 0..variant.placement.cpu_moe_layers.unwrap_or(0) {
        rules.push(Rule {
            pattern: format!(r"blk\.{layer}\.ffn_(up|down|gate|gate_up)_(ch|)exps"),
            buffer: "CPU",
        });
    }
    Ok(rules)
}

fn parse_split(shares: &str) -> Result<Vec<f32>> {
    let mut split = Vec::new();
    for share in shares.split([',', '/']) {
        let share = quantity::non_negative(share).context("in tensor-split")?;
        split.push(share as f32);
    }
    let most = llama_cpp_2::max_devices();
    ensure!(
        split.len() <= most,
        "tensor-split takes at most {most} shares"
    );
    split.resize(most, 0.0);
    Ok(split)
}

/// The kind of memory that a device keeps tensors in, by its name.
fn buffer_type_named(name: &str) -> Result<ffi::ggml_backend_buffer_type_t> {
    let mut names = Vec::new();
    // The CPU is last, and asking a GPU may open it.
    for device in devices()?.iter().rev() {
        // SAFETY: devices and their buffer types are static.
        let raw = unsafe { ffi::ggml_backend_dev_buffer_type(device.raw) };
        if raw.is_null() {
            continue;
        }
        // SAFETY: so are their names.
        let found = unsafe { copy_c_string(ffi::ggml_backend_buft_name(raw)) };
        if found == name {
            return Ok(raw);
        }
        names.push(found);
    }
    bail!(
        "override-tensor names the buffer `{name}`; this build has {}",
        names.join(", ")
    )
}
