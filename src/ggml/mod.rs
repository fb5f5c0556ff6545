//! ggml's tensor types.

#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use llama_cpp_sys_2 as sys;
use std::fmt;

/// The cache types that llama.cpp's programs accept. The library takes any type, and crashes on the rest.
pub const KV_TYPES: &[&str] = &[
    "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl",
];

/// A type that the linked ggml knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TensorType(sys::ggml_type);

impl TensorType {
    pub const F32: Self = Self(sys::GGML_TYPE_F32);
    pub const F16: Self = Self(sys::GGML_TYPE_F16);
    pub const BF16: Self = Self(sys::GGML_TYPE_BF16);

    pub fn from_id(id: u32) -> Option<Self> {
        // Retired types keep their number, with a block size of 0.
        (id < sys::GGML_TYPE_COUNT)
            .then_some(Self(id))
            .filter(|known| known.block() > 0)
    }

    pub fn named(name: &str) -> Option<Self> {
        (0..sys::GGML_TYPE_COUNT)
            .filter_map(Self::from_id)
            .find(|known| known.to_string().eq_ignore_ascii_case(name))
    }

    pub fn for_cache(name: &str) -> Result<Self> {
        Self::named(name).filter(|_| KV_TYPES.contains(&name)).with_context(|| {
            format!(
                "`{name}` is not a KV cache type of this build; choose from {}, or run a fork's types with --bin-dir",
                KV_TYPES.join(", ")
            )
        })
    }

    pub fn id(self) -> u32 {
        self.0
    }

    fn traits(self) -> &'static sys::ggml_type_traits {
        // SAFETY: the id is below `GGML_TYPE_COUNT`, so this points into ggml's static table.
        unsafe { &*sys::ggml_get_type_traits(self.0) }
    }

    /// Values in one block. Rows are whole blocks.
    pub fn block(self) -> usize {
        self.traits().blck_size as usize
    }

    pub fn is_quantized(self) -> bool {
        self.traits().is_quantized
    }

    pub fn bits(self) -> f64 {
        8.0 * self.traits().type_size as f64 / self.block() as f64
    }

    /// `None` if the values are not whole blocks.
    pub fn bytes(self, values: u64) -> Option<u64> {
        let block = self.block() as u64;
        values
            .is_multiple_of(block)
            .then(|| (values / block).checked_mul(self.traits().type_size as u64))?
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Vec<f32>> {
        let block_bytes = self.traits().type_size;
        ensure!(
            bytes.len().is_multiple_of(block_bytes),
            "{self} data ends in the middle of a block"
        );
        let aligned: Vec<f32> = bytemuck::pod_collect_to_vec(bytes);
        if self == Self::F32 {
            return Ok(aligned);
        }
        let to_float = self
            .traits()
            .to_float
            .with_context(|| format!("ggml cannot decode {self}"))?;
        let mut values = vec![0f32; bytes.len() / block_bytes * self.block()];
        // SAFETY: the input is whole blocks, aligned for any of them, and the output has room for their values.
        unsafe {
            to_float(
                aligned.as_ptr().cast(),
                values.as_mut_ptr(),
                values.len() as i64,
            )
        };
        Ok(values)
    }

    /// Rounds to this type as ggml does without an importance matrix.
    pub fn encode(self, values: &[f32]) -> Result<Vec<u8>> {
        if self == Self::F32 {
            return Ok(bytemuck::cast_slice(values).to_vec());
        }
        let length = self
            .bytes(values.len() as u64)
            .with_context(|| format!("{} values are not whole {self} blocks", values.len()))?;
        let from_float = self
            .traits()
            .from_float_ref
            .with_context(|| format!("ggml cannot encode {self} directly"))?;
        check_processor()?;
        let mut aligned = vec![0u32; (length as usize).div_ceil(4)];
        // SAFETY: the values are whole blocks, the output has room for them, and the type's tables are set up first.
        unsafe {
            sys::ggml_quantize_init(self.0);
            from_float(
                values.as_ptr(),
                aligned.as_mut_ptr().cast(),
                values.len() as i64,
            );
        }
        Ok(bytemuck::cast_slice(&aligned)[..length as usize].to_vec())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: a type's name is a static string.
        let name = unsafe { std::ffi::CStr::from_ptr(self.traits().type_name) };
        f.write_str(&name.to_string_lossy().to_lowercase())
    }
}

/// Refuses a processor that lacks the instructions which ggml's kernels were built with.
pub fn check_processor() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: it only returns a constant of the build.
        let built_for_avx2 = unsafe { sys::ggml_cpu_has_avx2() } != 0;
        ensure!(
            !built_for_avx2 || std::arch::is_x86_feature_detected!("avx2"),
            "this build needs AVX2, which this CPU lacks; build it here with RUSTFLAGS='-C target-cpu=native'"
        );
    }
    Ok(())
}
