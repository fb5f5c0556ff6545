//! Weight quantization, by llama.cpp's own routine.

pub use super::presets::Preset;

use super::ffi;
use super::log::{self, Log};
use crate::failure::Broke;
use crate::{disk, sys, wording};
use anyhow::{Result, anyhow};
use std::collections::BTreeSet;
use std::ffi::CString;
use std::path::Path;
use std::ptr::null;

/// Writes a quant of `source` to `target`, and returns what deserves a warning.
///
/// `imatrix` holds each tensor's name and mean squared inputs. It may be empty.
pub fn quantize(
    source: &Path,
    target: &Path,
    preset: Preset,
    imatrix: &[(String, Vec<f32>)],
    threads: usize,
) -> Result<Vec<String>> {
    super::start()?;
    let raw_imatrix = RawImatrix::of(imatrix)?;
    // SAFETY: it returns plain data.
    let mut params = unsafe { ffi::llama_model_quantize_default_params() };
    params.ftype = preset.ftype;
    params.nthread = threads as i32;
    params.allow_requantize = true;
    if !imatrix.is_empty() {
        params.imatrix = raw_imatrix.entries.as_ptr();
    }
    let from = sys::c_path(source)?;
    let to = sys::c_path(target)?;
    // SAFETY: the paths and the importance matrix outlive the call.
    let (status, log) =
        log::capture(|| unsafe { ffi::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params) });
    if status != 0 {
        return Err(failure(source, target, &log));
    }
    let warnings = [fallback_warning(&log), missing_importance_warning(&log)];
    Ok(warnings.into_iter().flatten().collect())
}

/// An importance matrix as llama.cpp takes it. It points into the one that it was made of.
struct RawImatrix {
    /// Ends with an entry of nulls.
    entries: Vec<ffi::llama_model_imatrix_data>,
    /// The entries point into these.
    _names: Vec<CString>,
}

impl RawImatrix {
    fn of(imatrix: &[(String, Vec<f32>)]) -> Result<Self> {
        let mut entries = Vec::new();
        let mut names = Vec::new();
        for (name, values) in imatrix {
            let name = CString::new(name.as_str())?;
            entries.push(ffi::llama_model_imatrix_data {
                name: name.as_ptr(),
                data: values.as_ptr(),
                size: values.len(),
            });
            names.push(name);
        }
        entries.push(ffi::llama_model_imatrix_data {
            name: null(),
            data: null(),
            size: 0,
        });
        Ok(Self {
            entries,
            _names: names,
        })
    }
}

/// A warning, if some tensors got another type than the preset has for them.
fn fallback_warning(log: &Log) -> Option<String> {
    let after_each_mention = log.text.split("falling back to").skip(1);
    let fallbacks: Vec<&str> = after_each_mention
        .filter_map(|rest| rest.split_whitespace().next())
        .collect();
    if fallbacks.is_empty() {
        return None;
    }
    let tensors = wording::count(fallbacks.len(), "tensor");
    let distinct_types = BTreeSet::from_iter(fallbacks);
    let types = Vec::from_iter(distinct_types).join(" or ");
    Some(format!(
        "{tensors} fell back to {types}, having rows that are not whole blocks; \
         go by the real bits per weight, not the name"
    ))
}

/// A warning, if the importance matrix lacks some of the layers' tensors.
fn missing_importance_warning(log: &Log) -> Option<String> {
    let missing = log.text.matches("did not find weights for blk.").count();
    if missing == 0 {
        return None;
    }
    Some(format!(
        "the importance matrix has no entry for {missing} tensors; \
         check that it was made for this model"
    ))
}

/// The error for a quantization that failed, from its log.
fn failure(source: &Path, target: &Path, log: &Log) -> anyhow::Error {
    let cause = log.cause();
    // All that C++ says of a write that failed, for lack of space as a rule.
    if cause.contains("iostream error") || cause.contains("basic_ios") {
        let folder = disk::folder_of(target).display();
        let message = format!("llama.cpp cannot write the quant in {folder}; free some disk space");
        return Broke(message).into();
    }
    let missing_entry =
        pattern!(r"(?i)(?:Missing importance matrix for tensor|offending tensor:) (\S+)");
    if let Some(found) = missing_entry.captures(&log.text) {
        let tensor = &found[1];
        return anyhow!(
            "the importance matrix has no entry for {tensor}, which this quant cannot do without; \
             make the matrix from this model, on more text"
        );
    }
    anyhow!("llama.cpp cannot quantize {}: {cause}", source.display())
}
