//! Writes an importance matrix in llama-imatrix's GGUF format.

use super::collect::Collected;
use super::names;
use crate::ggml::TensorType;
use crate::model::gguf::{Kind, Metadata, Tensor, Value, Writer};
use anyhow::Result;
use std::fs::File;

impl Collected {
    pub fn write(&self, file: &File) -> Result<()> {
        let mut contents = Vec::new();
        for (name, sums) in &self.by_tensor {
            let matrices = sums.counts.len() as u64;
            let squares: Vec<f32> = sums.squares.iter().map(|&sum| sum as f32).collect();
            let counts: Vec<f32> = sums.counts.iter().map(|&count| count as f32).collect();
            for (ending, values) in [(names::SUMS, squares), (names::COUNTS, counts)] {
                let shape = vec![values.len() as u64 / matrices, matrices];
                let tensor = Tensor::planned(format!("{name}{ending}"), shape, TensorType::F32)?;
                contents.push((tensor, values));
            }
        }

        let tensors = contents.iter().map(|(tensor, _)| tensor.clone()).collect();
        let writer = Writer::start(file, &self.metadata(), tensors)?;
        for (tensor, values) in &contents {
            writer.write(&tensor.name, 0, bytemuck::cast_slice(values))?;
        }
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        let as_value = |hash: &u64| Value::Scalar(Kind::U64, hash.to_le_bytes());
        let hashes = self.fingerprint.hashes.iter().map(as_value).collect();

        let mut metadata = Metadata::default();
        metadata.set("general.type", "imatrix");
        metadata.set(names::DATASETS, Value::texts(&self.datasets));
        metadata.set(names::CHUNK_COUNT, self.chunks as u32);
        metadata.set(names::CHUNK_SIZE, self.chunk_tokens as u32);
        metadata.set(names::FINGERPRINT, Value::Array(Kind::U64, hashes));
        metadata
    }
}
