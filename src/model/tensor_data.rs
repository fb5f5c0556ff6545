//! Reading the data of a model's tensors.

use super::ModelFile;
use super::gguf::Tensor;
use anyhow::{Context, Result, ensure};
use positioned_io::ReadAt;
use std::collections::HashMap;
use std::fs::File;

/// A model's files, open for reading. Threads may share it.
pub struct TensorData {
    /// One for each shard.
    files: Vec<File>,
    by_name: HashMap<String, Located>,
}

struct Located {
    /// An index into the files.
    shard: usize,
    tensor: Tensor,
}

impl TensorData {
    pub fn open(model: &ModelFile) -> Result<Self> {
        let mut files = Vec::new();
        let mut by_name = HashMap::new();
        for (index, shard) in model.shards.iter().enumerate() {
            files.push(File::open(&shard.path)?);
            for tensor in &shard.tensors {
                let located = Located {
                    shard: index,
                    tensor: tensor.clone(),
                };
                by_name.insert(tensor.name.clone(), located);
            }
        }
        Ok(Self { files, by_name })
    }

    /// The tensor of this name, as these files hold it.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        Some(&self.by_name.get(name)?.tensor)
    }

    /// All of a tensor's bytes.
    pub fn read_whole(&self, tensor: &Tensor) -> Result<Vec<u8>> {
        self.read(tensor, 0, tensor.bytes)
    }

    /// `length` bytes of one of this model's tensors, from byte `at` on.
    pub fn read(&self, tensor: &Tensor, at: u64, length: u64) -> Result<Vec<u8>> {
        let file = &self.files[self.by_name[&tensor.name].shard];
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(tensor.offset + at, &mut bytes)
            .with_context(|| format!("cannot read tensor {}", tensor.name))?;
        Ok(bytes)
    }

    /// The weights in the bytes that [`Self::read`] gives.
    pub fn decoded(&self, tensor: &Tensor, at: u64, length: u64) -> Result<Vec<f32>> {
        let kind = tensor.known_kind()?;
        let values = kind.decode(&self.read(tensor, at, length)?)?;
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "{} holds weights that are not finite; download or convert the source again",
            tensor.name
        );
        Ok(values)
    }
}
