//! The named mixes of tensor types that llama.cpp can quantize a model to.

use super::ffi;
use crate::wording::suggestion;
use anyhow::{Result, bail, ensure};

/// One of llama-quantize's choices, such as `q4_k_m`.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// As llama-quantize has it, in lower case.
    pub name: &'static str,
    /// llama.cpp's number for it.
    pub(super) ftype: ffi::llama_ftype,
    /// About how many bits a weight takes. For estimates of disk space only.
    pub rough_bits: f64,
}

impl Preset {
    /// The preset of this name. Fails if it needs an importance matrix and there is none.
    pub fn named(name: &str, has_imatrix: bool) -> Result<Self> {
        let Some(&preset) = PRESETS.iter().find(|preset| preset.name == name) else {
            let names: Vec<&str> = PRESETS.iter().map(|preset| preset.name).collect();
            let advice = suggestion(name, &names);
            bail!("`{name}` is not a weight quant; {advice}");
        };
        ensure!(
            preset.can_be_made(has_imatrix),
            "{name} needs an importance matrix; add imatrix=auto, or imatrix=FILE for your own"
        );
        Ok(preset)
    }

    pub fn can_be_made(self, has_imatrix: bool) -> bool {
        has_imatrix || !NEED_IMATRIX.contains(&self.name)
    }

    /// Its number under a GGUF's `general.file_type`.
    pub fn file_type(self) -> u32 {
        self.ftype as _
    }
}

const fn preset(name: &'static str, ftype: ffi::llama_ftype, rough_bits: f64) -> Preset {
    Preset {
        name,
        ftype,
        rough_bits,
    }
}

const PRESETS: &[Preset] = &[
    preset("f32", ffi::LLAMA_FTYPE_ALL_F32, 32.0),
    preset("f16", ffi::LLAMA_FTYPE_MOSTLY_F16, 16.0),
    preset("bf16", ffi::LLAMA_FTYPE_MOSTLY_BF16, 16.0),
    preset("q8_0", ffi::LLAMA_FTYPE_MOSTLY_Q8_0, 8.5),
    preset("q6_k", ffi::LLAMA_FTYPE_MOSTLY_Q6_K, 6.6),
    preset("q5_1", ffi::LLAMA_FTYPE_MOSTLY_Q5_1, 6.1),
    preset("q5_0", ffi::LLAMA_FTYPE_MOSTLY_Q5_0, 5.6),
    preset("q5_k", ffi::LLAMA_FTYPE_MOSTLY_Q5_K_M, 5.7),
    preset("q5_k_m", ffi::LLAMA_FTYPE_MOSTLY_Q5_K_M, 5.7),
    preset("q5_k_s", ffi::LLAMA_FTYPE_MOSTLY_Q5_K_S, 5.6),
    preset("q4_1", ffi::LLAMA_FTYPE_MOSTLY_Q4_1, 5.1),
    preset("q4_0", ffi::LLAMA_FTYPE_MOSTLY_Q4_0, 4.7),
    preset("q4_k", ffi::LLAMA_FTYPE_MOSTLY_Q4_K_M, 4.9),
    preset("q4_k_m", ffi::LLAMA_FTYPE_MOSTLY_Q4_K_M, 4.9),
    preset("q4_k_s", ffi::LLAMA_FTYPE_MOSTLY_Q4_K_S, 4.7),
    preset("iq4_nl", ffi::LLAMA_FTYPE_MOSTLY_IQ4_NL, 4.7),
    preset("iq4_xs", ffi::LLAMA_FTYPE_MOSTLY_IQ4_XS, 4.5),
    preset("mxfp4_moe", ffi::LLAMA_FTYPE_MOSTLY_MXFP4_MOE, 4.7),
    preset("q3_k", ffi::LLAMA_FTYPE_MOSTLY_Q3_K_M, 4.0),
    preset("q3_k_l", ffi::LLAMA_FTYPE_MOSTLY_Q3_K_L, 4.3),
    preset("q3_k_m", ffi::LLAMA_FTYPE_MOSTLY_Q3_K_M, 4.0),
    preset("q3_k_s", ffi::LLAMA_FTYPE_MOSTLY_Q3_K_S, 3.7),
    preset("iq3_m", ffi::LLAMA_FTYPE_MOSTLY_IQ3_M, 3.8),
    preset("iq3_s", ffi::LLAMA_FTYPE_MOSTLY_IQ3_S, 3.7),
    preset("iq3_xs", ffi::LLAMA_FTYPE_MOSTLY_IQ3_XS, 3.5),
    preset("iq3_xxs", ffi::LLAMA_FTYPE_MOSTLY_IQ3_XXS, 3.3),
    preset("q2_k", ffi::LLAMA_FTYPE_MOSTLY_Q2_K, 3.2),
    preset("q2_k_s", ffi::LLAMA_FTYPE_MOSTLY_Q2_K_S, 3.0),
    preset("iq2_m", ffi::LLAMA_FTYPE_MOSTLY_IQ2_M, 2.9),
    preset("iq2_s", ffi::LLAMA_FTYPE_MOSTLY_IQ2_S, 2.7),
    preset("iq2_xs", ffi::LLAMA_FTYPE_MOSTLY_IQ2_XS, 2.6),
    preset("iq2_xxs", ffi::LLAMA_FTYPE_MOSTLY_IQ2_XXS, 2.4),
    preset("iq1_m", ffi::LLAMA_FTYPE_MOSTLY_IQ1_M, 2.1),
    preset("iq1_s", ffi::LLAMA_FTYPE_MOSTLY_IQ1_S, 2.0),
    preset("tq2_0", ffi::LLAMA_FTYPE_MOSTLY_TQ2_0, 2.5),
    preset("tq1_0", ffi::LLAMA_FTYPE_MOSTLY_TQ1_0, 2.1),
    preset("q2_0", ffi::LLAMA_FTYPE_MOSTLY_Q2_0, 2.6),
    preset("q1_0", ffi::LLAMA_FTYPE_MOSTLY_Q1_0, 1.5),
];

/// The presets that llama.cpp refuses to make without an importance matrix.
const NEED_IMATRIX: &[&str] = &[
    "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq3_xxs", "iq3_xs", "q2_k_s",
];
