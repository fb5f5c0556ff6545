//! Weight quantization, by llama.cpp's own routine.

pub use super::presets::Preset;

use super::ffi;
use super::log::{self, Log};
use crate::failure::Broke;
use crate::ggml::TensorType;
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::{disk, sys, wording};
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::path::Path;
use std::ptr::null;

/// All that decides which type each tensor gets.
pub struct Mix {
    pub preset: Preset,
    pub overrides: Overrides,
    /// Some presets choose other types when an importance matrix guides them.
    pub has_imatrix: bool,
}

/// Types that replace those of a preset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    /// The first that matches a tensor holds.
    pub rules: Vec<Rule>,
    pub token_embedding: Option<TensorType>,
    pub output: Option<TensorType>,
}

/// The type for the tensors in whose names a regular expression is found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub pattern: String,
    pub kind: TensorType,
}

/// The mean squared inputs of one tensor.
pub struct Importance<'a> {
    pub tensor: &'a str,
    pub means: &'a [f32],
}

/// What llama.cpp would write.
pub struct MixPlan {
    /// Every tensor of the source, in the type that it would get.
    pub tensors: Vec<Tensor>,
    pub warnings: Vec<String>,
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Mix {
    /// A preset as it is.
    pub fn stock(preset: Preset, has_imatrix: bool) -> Self {
        Self {
            preset,
            overrides: Overrides::default(),
            has_imatrix,
        }
    }

    /// Writes a quant of `source` to `target`, and returns what deserves a warning.
    pub fn quantize(
        &self,
        source: &Path,
        target: &Path,
        importance: &[Importance],
        threads: usize,
    ) -> Result<Vec<String>> {
        let log = self.call(source, Some(target), importance, threads)?;
        let warnings = [fallback_warning(&log), missing_importance_warning(&log)];
        Ok(warnings.into_iter().flatten().collect())
    }

    /// Asks llama.cpp for each tensor's type, and writes nothing.
    pub fn plan(&self, source: &ModelFile) -> Result<MixPlan> {
        let log = self.call(source.path(), None, &[], 1)?;
        let line = pattern!(r"(?m)^\[ *\d+/ *\d+\] (\S+) +- \[.*MiB(?: \((\w+)\))?$");
        let mut new_types = HashMap::new();
        for found in line.captures_iter(&log.text) {
            let new_type = found.get(2).map(|name| name.as_str().to_string());
            new_types.insert(found[1].to_string(), new_type);
        }

        let mut tensors = Vec::new();
        for tensor in source.tensors() {
            let new_type = new_types
                .remove(&tensor.name)
                .with_context(|| format!("llama.cpp names no type for {}", tensor.name))?;
            tensors.push(match new_type {
                Some(name) => tensor.in_type(name.try_into()?)?,
                None => tensor.clone(),
            });
        }
        Ok(MixPlan {
            tensors,
            warnings: Vec::from_iter(fallback_warning(&log)),
        })
    }

    /// Without a target it is a dry run.
    fn call(
        &self,
        source: &Path,
        target: Option<&Path>,
        importance: &[Importance],
        threads: usize,
    ) -> Result<Log> {
        super::start()?;
        let names = c_strings(importance.iter().map(|entry| entry.tensor))?;
        let raw_importance = raw_importance(importance, &names);
        let rules = &self.overrides.rules;
        let patterns = c_strings(rules.iter().map(|rule| rule.pattern.as_str()))?;
        let raw_rules = raw_rules(rules, &patterns);

        // SAFETY: it returns plain data.
        let mut params = unsafe { ffi::llama_model_quantize_default_params() };
        params.ftype = self.preset.ftype;
        params.nthread = threads as i32;
        params.allow_requantize = true;
        params.dry_run = target.is_none();
        params.tt_overrides = raw_rules.as_ptr();
        if self.has_imatrix {
            params.imatrix = raw_importance.as_ptr();
        }
        if let Some(kind) = self.overrides.token_embedding {
            params.token_embedding_type = kind.raw();
        }
        if let Some(kind) = self.overrides.output {
            params.output_tensor_type = kind.raw();
        }

        let target = target.unwrap_or(Path::new(""));
        let from = sys::c_path(source)?;
        let to = sys::c_path(target)?;
        // SAFETY: the paths, the two lists and all that they point into outlive the call.
        let (status, log) = log::capture(|| unsafe {
            ffi::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params)
        });
        if status != 0 {
            return Err(failure(source, target, &log));
        }
        Ok(log)
    }
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    Ok(texts.map(CString::new).collect::<Result<_, _>>()?)
}

/// The list as llama.cpp takes it, which ends with a null. It points into both arguments.
fn raw_importance(
    importance: &[Importance],
    names: &[CString],
) -> Vec<ffi::llama_model_imatrix_data> {
    let mut entries = Vec::new();
    for (entry, name) in importance.iter().zip(names) {
        entries.push(ffi::llama_model_imatrix_data {
            name: name.as_ptr(),
            data: entry.means.as_ptr(),
            size: entry.means.len(),
        });
    }
    entries.push(ffi::llama_model_imatrix_data {
        name: null(),
        data: null(),
        size: 0,
    });
    entries
}

/// The list as llama.cpp takes it, which ends with a null. It points into `patterns`.
fn raw_rules(rules: &[Rule], patterns: &[CString]) -> Vec<ffi::llama_model_tensor_override> {
    let mut entries = Vec::new();
    for (rule, pattern) in rules.iter().zip(patterns) {
        entries.push(ffi::llama_model_tensor_override {
            pattern: pattern.as_ptr(),
            type_: rule.kind.raw(),
        });
    }
    entries.push(ffi::llama_model_tensor_override {
        pattern: null(),
        type_: ffi::GGML_TYPE_COUNT,
    });
    entries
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
