//! ggml's tensor types: their names, their sizes, and converting values to and from them.

#![allow(unsafe_code)]

mod codes;
mod weighted;

pub use codes::Codebook;

use anyhow::{Context, Result, bail, ensure};
use llama_cpp_sys_2 as ffi;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What every file in ggml's format starts with.
pub const GGUF_MAGIC: &[u8; 4] = b"GGUF";
/// ggml's `GGML_QNT_VERSION`: its number for today's layout of its blocks.
pub const QUANTIZATION_VERSION: u32 = 2;

/// The cache types that llama.cpp's programs accept.
/// The library takes any type, and crashes on the rest.
pub const KV_TYPES: &[&str] = &[
    "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl",
];

/// A type that the linked ggml knows. It is serialized as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TensorType(ffi::ggml_type);

impl TensorType {
    pub const F32: Self = Self(ffi::GGML_TYPE_F32);
    pub const F16: Self = Self(ffi::GGML_TYPE_F16);
    pub const BF16: Self = Self(ffi::GGML_TYPE_BF16);
    pub const Q8_0: Self = Self(ffi::GGML_TYPE_Q8_0);
    pub const Q4_0: Self = Self(ffi::GGML_TYPE_Q4_0);
    pub const Q2_K: Self = Self(ffi::GGML_TYPE_Q2_K);

    /// The type that has this number in ggml and in GGUF files.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::from_raw(id as ffi::ggml_type)
    }

    /// As [`Self::from_id`], from ggml's own enum, which is signed on Windows.
    pub fn from_raw(raw: ffi::ggml_type) -> Option<Self> {
        if !(0..ffi::GGML_TYPE_COUNT).contains(&raw) {
            return None;
        }
        let kind = Self(raw);
        // Retired types keep their number, with a block size of 0.
        (kind.block() > 0).then_some(kind)
    }

    /// The type of this name, in upper or lower case.
    pub fn named(name: &str) -> Option<Self> {
        (0..ffi::GGML_TYPE_COUNT)
            .filter_map(Self::from_raw)
            .find(|kind| kind.to_string().eq_ignore_ascii_case(name))
    }

    /// The type of this name, which must be one of [`KV_TYPES`].
    pub fn for_cache(name: &str) -> Result<Self> {
        match Self::named(name) {
            Some(kind) if KV_TYPES.contains(&name) => Ok(kind),
            _ => bail!(
                "`{name}` is not a KV cache type of this build; choose from {}, \
                 or run a fork's types with --bin-dir",
                KV_TYPES.join(", ")
            ),
        }
    }

    /// Its number in ggml and in GGUF files.
    pub fn id(self) -> u32 {
        self.0 as _
    }

    /// As ggml's functions take it.
    pub fn raw(self) -> ffi::ggml_type {
        self.0
    }

    fn traits(self) -> &'static ffi::ggml_type_traits {
        // SAFETY: the id is below `GGML_TYPE_COUNT`, so this points into ggml's static table.
        unsafe { &*ffi::ggml_get_type_traits(self.0) }
    }

    /// How many values one block holds. Rows are whole blocks.
    pub fn block(self) -> usize {
        self.traits().blck_size as usize
    }

    fn block_bytes(self) -> usize {
        self.traits().type_size
    }

    pub fn is_quantized(self) -> bool {
        self.traits().is_quantized
    }

    /// The bits that one value takes, with its share of the block's scales.
    pub fn bits(self) -> f64 {
        8.0 * self.block_bytes() as f64 / self.block() as f64
    }

    /// The bytes that so many values take. `None` if they are not whole blocks, or too many.
    pub fn bytes(self, values: u64) -> Option<u64> {
        let block = self.block() as u64;
        if !values.is_multiple_of(block) {
            return None;
        }
        (values / block).checked_mul(self.block_bytes() as u64)
    }

    /// The values that whole blocks of this type hold.
    pub fn decode(self, bytes: &[u8]) -> Result<Vec<f32>> {
        ensure!(
            bytes.len().is_multiple_of(self.block_bytes()),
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
        let count = bytes.len() / self.block_bytes() * self.block();
        let mut values = vec![0f32; count];
        // SAFETY: the input is whole blocks, aligned for any of them, and the output has room for
        // their values.
        unsafe { to_float(aligned.as_ptr().cast(), values.as_mut_ptr(), count as i64) };
        Ok(values)
    }

    /// Rounds to this type as ggml does without an importance matrix.
    pub fn encode(self, values: &[f32]) -> Result<Vec<u8>> {
        if self == Self::F32 {
            return Ok(bytemuck::cast_slice(values).to_vec());
        }
        let count = values.len();
        let Some(length) = self.bytes(count as u64) else {
            bail!("{count} values are not whole {self} blocks");
        };
        let length = length as usize;
        let from_float = self
            .traits()
            .from_float_ref
            .with_context(|| format!("ggml cannot encode {self} directly"))?;
        let mut aligned = vec![0u32; length.div_ceil(size_of::<u32>())];
        // SAFETY: the values are whole blocks, the output has room for them, and the type's tables
        // are set up first.
        unsafe {
            ffi::ggml_quantize_init(self.0);
            from_float(values.as_ptr(), aligned.as_mut_ptr().cast(), count as i64);
        }
        let bytes: &[u8] = bytemuck::cast_slice(&aligned);
        Ok(bytes[..length].to_vec())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: a type's name is a static string.
        let name = unsafe { std::ffi::CStr::from_ptr(self.traits().type_name) };
        f.write_str(&name.to_string_lossy().to_lowercase())
    }
}
