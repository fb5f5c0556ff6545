//! Weight quantization, by llama.cpp's own routine.

use super::{c_path, log, sys};
use crate::failure::Broke;
use crate::wording::suggestion;
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::CString;
use std::path::Path;

/// Names as llama-quantize has them, with llama.cpp's number and about how many bits a weight takes.
const PRESETS: &[(&str, sys::llama_ftype, f64)] = &[
    ("f32", sys::LLAMA_FTYPE_ALL_F32, 32.0),
    ("f16", sys::LLAMA_FTYPE_MOSTLY_F16, 16.0),
    ("bf16", sys::LLAMA_FTYPE_MOSTLY_BF16, 16.0),
    ("q8_0", sys::LLAMA_FTYPE_MOSTLY_Q8_0, 8.5),
    ("q6_k", sys::LLAMA_FTYPE_MOSTLY_Q6_K, 6.6),
    ("q5_1", sys::LLAMA_FTYPE_MOSTLY_Q5_1, 6.1),
    ("q5_0", sys::LLAMA_FTYPE_MOSTLY_Q5_0, 5.6),
    ("q5_k", sys::LLAMA_FTYPE_MOSTLY_Q5_K_M, 5.7),
    ("q5_k_m", sys::LLAMA_FTYPE_MOSTLY_Q5_K_M, 5.7),
    ("q5_k_s", sys::LLAMA_FTYPE_MOSTLY_Q5_K_S, 5.6),
    ("q4_1", sys::LLAMA_FTYPE_MOSTLY_Q4_1, 5.1),
    ("q4_0", sys::LLAMA_FTYPE_MOSTLY_Q4_0, 4.7),
    ("q4_k", sys::LLAMA_FTYPE_MOSTLY_Q4_K_M, 4.9),
    ("q4_k_m", sys::LLAMA_FTYPE_MOSTLY_Q4_K_M, 4.9),
    ("q4_k_s", sys::LLAMA_FTYPE_MOSTLY_Q4_K_S, 4.7),
    ("iq4_nl", sys::LLAMA_FTYPE_MOSTLY_IQ4_NL, 4.7),
    ("iq4_xs", sys::LLAMA_FTYPE_MOSTLY_IQ4_XS, 4.5),
    ("mxfp4_moe", sys::LLAMA_FTYPE_MOSTLY_MXFP4_MOE, 4.7),
    ("q3_k", sys::LLAMA_FTYPE_MOSTLY_Q3_K_M, 4.0),
    ("q3_k_l", sys::LLAMA_FTYPE_MOSTLY_Q3_K_L, 4.3),
    ("q3_k_m", sys::LLAMA_FTYPE_MOSTLY_Q3_K_M, 4.0),
    ("q3_k_s", sys::LLAMA_FTYPE_MOSTLY_Q3_K_S, 3.7),
    ("iq3_m", sys::LLAMA_FTYPE_MOSTLY_IQ3_M, 3.8),
    ("iq3_s", sys::LLAMA_FTYPE_MOSTLY_IQ3_S, 3.7),
    ("iq3_xs", sys::LLAMA_FTYPE_MOSTLY_IQ3_XS, 3.5),
    ("iq3_xxs", sys::LLAMA_FTYPE_MOSTLY_IQ3_XXS, 3.3),
    ("q2_k", sys::LLAMA_FTYPE_MOSTLY_Q2_K, 3.2),
    ("q2_k_s", sys::LLAMA_FTYPE_MOSTLY_Q2_K_S, 3.0),
    ("iq2_m", sys::LLAMA_FTYPE_MOSTLY_IQ2_M, 2.9),
    ("iq2_s", sys::LLAMA_FTYPE_MOSTLY_IQ2_S, 2.7),
    ("iq2_xs", sys::LLAMA_FTYPE_MOSTLY_IQ2_XS, 2.6),
    ("iq2_xxs", sys::LLAMA_FTYPE_MOSTLY_IQ2_XXS, 2.4),
    ("iq1_m", sys::LLAMA_FTYPE_MOSTLY_IQ1_M, 2.1),
    ("iq1_s", sys::LLAMA_FTYPE_MOSTLY_IQ1_S, 2.0),
    ("tq2_0", sys::LLAMA_FTYPE_MOSTLY_TQ2_0, 2.5),
    ("tq1_0", sys::LLAMA_FTYPE_MOSTLY_TQ1_0, 2.1),
    ("q2_0", sys::LLAMA_FTYPE_MOSTLY_Q2_0, 2.6),
    ("q1_0", sys::LLAMA_FTYPE_MOSTLY_Q1_0, 1.5),
];
const NEED_IMATRIX: &[&str] = &[
    "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq3_xxs", "iq3_xs", "q2_k_s",
];

#[derive(Clone, Copy, Debug)]
pub struct Preset {
    ftype: sys::llama_ftype,
    /// For estimates of disk space only.
    pub rough_bits: f64,
}

impl Preset {
    pub fn named(name: &str, has_imatrix: bool) -> Result<Self> {
        let &(_, ftype, rough_bits) = PRESETS
            .iter()
            .find(|preset| preset.0 == name)
            .with_context(|| {
                let names: Vec<_> = PRESETS.iter().map(|preset| preset.0).collect();
                format!(
                    "`{name}` is not a weight quant; {}",
                    suggestion(name, &names)
                )
            })?;
        ensure!(
            has_imatrix || !NEED_IMATRIX.contains(&name),
            "{name} needs an importance matrix; make one with llama-imatrix and add imatrix=FILE"
        );
        Ok(Self { ftype, rough_bits })
    }
}

/// Writes `target` and returns what deserves a warning. `imatrix` holds each tensor's mean squared inputs.
pub fn quantize(
    source: &Path,
    target: &Path,
    preset: Preset,
    imatrix: &[(String, Vec<f32>)],
    threads: usize,
) -> Result<Vec<String>> {
    super::start()?;
    let names = imatrix
        .iter()
        .map(|(name, _)| CString::new(name.as_str()))
        .collect::<Result<Vec<_>, _>>()?;
    let entries: Vec<_> = names
        .iter()
        .zip(imatrix)
        .map(|(name, (_, data))| sys::llama_model_imatrix_data {
            name: name.as_ptr(),
            data: data.as_ptr(),
            size: data.len(),
        })
        .chain([sys::llama_model_imatrix_data {
            name: std::ptr::null(),
            data: std::ptr::null(),
            size: 0,
        }])
        .collect();
    // SAFETY: it returns plain data.
    let mut params = unsafe { sys::llama_model_quantize_default_params() };
    (params.ftype, params.nthread, params.allow_requantize) = (preset.ftype, threads as i32, true);
    if !imatrix.is_empty() {
        params.imatrix = entries.as_ptr();
    }
    let (from, to) = (c_path(source)?, c_path(target)?);
    // SAFETY: the paths and the null-terminated entries outlive the call.
    let (status, log) =
        log::capture(|| unsafe { sys::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params) });
    if status != 0 {
        return Err(failure(source, target, &log));
    }

    let fallbacks: Vec<_> = log
        .text
        .split("falling back to")
        .skip(1)
        .filter_map(|rest| rest.split_whitespace().next())
        .collect();
    let types: Vec<_> = std::collections::BTreeSet::from_iter(fallbacks.iter().copied())
        .into_iter()
        .collect();
    let mut warnings = Vec::new();
    if !fallbacks.is_empty() {
        warnings.push(format!(
            "{} fell back to {}, having rows that are not whole blocks; go by the real bits per weight, not the name",
            crate::wording::count(fallbacks.len(), "tensor"), types.join(" or ")
        ));
    }
    let unweighted = log.text.matches("did not find weights for blk.").count();
    if unweighted > 0 {
        warnings.push(format!("the importance matrix has no entry for {unweighted} tensors; check that it was made for this model"));
    }
    Ok(warnings)
}

fn failure(source: &Path, target: &Path, log: &log::Log) -> anyhow::Error {
    let cause = log.cause();
    // All that C++ says of a write that failed, for lack of space as a rule.
    if cause.contains("iostream error") || cause.contains("basic_ios") {
        let folder = crate::disk::folder_of(target).display();
        return Broke(format!(
            "llama.cpp cannot write the quant in {folder}; free some disk space"
        ))
        .into();
    }
    let unweighted =
        crate::pattern!(r"(?i)(?:Missing importance matrix for tensor|offending tensor:) (\S+)");
    match unweighted.captures(&log.text) {
        Some(found) => anyhow!(
            "the importance matrix has no entry for {}, which this quant cannot do without; make the matrix from this model, on more text",
            &found[1]
        ),
        None => anyhow!("llama.cpp cannot quantize {}: {cause}", source.display()),
    }
}
