//! The tensors in safetensors files.

use super::unsupported;
use crate::ggml::TensorType;
use anyhow::{Context, Result, bail, ensure};
use positioned_io::ReadAt;
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// A file starts with the length of its header, as a u64.
const HEADER_LENGTH_BYTES: usize = 8;
/// Bounds the memory that reading a large tensor takes.
pub const VALUES_AT_ONCE: u64 = 1 << 20;

/// A tensor in an open safetensors file.
#[derive(Clone)]
pub struct StoredTensor {
    pub name: String,
    file: Rc<File>,
    /// Where the data starts, in bytes from the start of the file.
    offset: u64,
    dtype: Dtype,
    /// The row length comes last.
    pub shape: Vec<u64>,
}

impl StoredTensor {
    /// Refuses any type but the plain floats.
    pub fn tensor_type(&self) -> Result<TensorType> {
        match self.dtype {
            Dtype::F32 => Ok(TensorType::F32),
            Dtype::F16 => Ok(TensorType::F16),
            Dtype::BF16 => Ok(TensorType::BF16),
            other => bail!(unsupported(format!("weights of type {other}"))),
        }
    }

    pub fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    /// `count` values, from the one at index `first` on.
    pub fn read(&self, first: u64, count: u64) -> Result<Vec<f32>> {
        // Past its end lies another tensor, which would be read without any error.
        ensure!(
            first + count <= self.values(),
            "a read goes past the end of a tensor"
        );
        let value_bytes = self.dtype.bitsize() as u64 / 8;
        let position = self.offset + first * value_bytes;
        let mut bytes = vec![0; (count * value_bytes) as usize];
        self.file.read_exact_at(position, &mut bytes)?;
        self.tensor_type()?.decode(&bytes)
    }

    /// Whether both have the same shape and values.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        if self.shape != other.shape {
            return Ok(false);
        }
        for start in (0..self.values()).step_by(VALUES_AT_ONCE as usize) {
            let count = VALUES_AT_ONCE.min(self.values() - start);
            let own = self.read(start, count)?;
            let others = other.read(start, count)?;
            // By their bits, so that NaN is left to the check that names it.
            if bytemuck::cast_slice::<f32, u32>(&own) != bytemuck::cast_slice::<f32, u32>(&others) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The tensors of all files, by name.
pub fn index(files: &[PathBuf]) -> Result<BTreeMap<String, StoredTensor>> {
    let mut tensors = BTreeMap::new();
    for path in files {
        add_file(path, &mut tensors)?;
    }
    Ok(tensors)
}

fn add_file(path: &Path, tensors: &mut BTreeMap<String, StoredTensor>) -> Result<()> {
    let damaged = || {
        format!(
            "{} is truncated or damaged; download it again",
            path.display()
        )
    };
    let file = Rc::new(File::open(path)?);
    let contents = crate::sys::map(&file).with_context(damaged)?;
    let (header_bytes, header) = SafeTensors::read_metadata(&contents).with_context(damaged)?;
    let data_start = HEADER_LENGTH_BYTES + header_bytes;
    for (name, info) in header.tensors() {
        ensure!(
            !tensors.contains_key(&name),
            "two safetensors files hold {name}; keep one copy of the model in the folder"
        );
        let (start, _end) = info.data_offsets;
        let tensor = StoredTensor {
            name: name.clone(),
            file: file.clone(),
            offset: (data_start + start) as u64,
            dtype: info.dtype,
            shape: info.shape.iter().map(|&length| length as u64).collect(),
        };
        tensors.insert(name, tensor);
    }
    Ok(())
}
