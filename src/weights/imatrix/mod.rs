//! Importance matrices: how strongly each input of each weight tensor is driven on some text.
//! A quantizer rounds the columns of strong inputs more finely.

mod collect;
mod read;
mod source;
mod write;

pub use collect::{Collected, Coverage, LayerCoverage, collect};
#[cfg(feature = "internals")]
pub use read::parse;
pub use read::read;
pub use source::{ImatrixFile, MADE_FILE_NAME, Source};

use super::overlap::Fingerprint;
use crate::model::gguf::Tensor;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// The keys and the tensors' endings in llama-imatrix's GGUF format.
mod names {
    pub const DATASETS: &str = "imatrix.datasets";
    pub const CHUNK_COUNT: &str = "imatrix.chunk_count";
    pub const CHUNK_SIZE: &str = "imatrix.chunk_size";
    pub const SUMS: &str = ".in_sum2";
    pub const COUNTS: &str = ".counts";
    /// Our own addition, which llama.cpp ignores.
    pub const FINGERPRINT: &str = "refract.imatrix.fingerprint_v1";
}

/// A matrix that has been read from a file.
#[derive(Debug, Default)]
pub struct Imatrix {
    /// By the name of the weight tensor.
    pub entries: BTreeMap<String, Entry>,
    /// The name of the first text that it was made on.
    pub dataset: Option<String>,
    pub chunks: Option<u32>,
    /// Of that text. Only matrices made by refract have one.
    pub fingerprint: Option<Fingerprint>,
}

/// What is known of one weight tensor's inputs.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The mean square of each input, for one expert after another.
    pub means: Vec<f32>,
    /// How many inputs each expert was given. The older format does not say.
    pub counts: Vec<f32>,
}

impl Imatrix {
    /// The mean squares of the inputs of one of a tensor's matrices, if they are known.
    pub fn of_matrix(&self, tensor: &Tensor, matrix: u64) -> Option<&[f32]> {
        let entry = self.entries.get(&tensor.name)?;
        let width = tensor.row_length() as usize;
        let fits = entry.means.len() == width * tensor.matrices() as usize;
        fits.then(|| &entry.means[matrix as usize * width..][..width])
    }

    pub fn covers(&self, tensor: &Tensor) -> bool {
        self.of_matrix(tensor, 0).is_some()
    }

    /// Refuses a matrix that was made for a model of other shapes.
    pub fn check_fits<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        let mut covers_any = false;
        for tensor in tensors {
            let is_covered = self.covers(tensor);
            covers_any |= is_covered;
            // Old matrices hold a meaningless entry for the embeddings, which llama.cpp ignores.
            let is_named = self.entries.contains_key(&tensor.name) && tensor.layer().is_some();
            ensure!(
                is_covered || !is_named,
                "the importance matrix was made for another model: its entry for {} has another \
                 size; make one with refract imatrix",
                tensor.name
            );
        }
        ensure!(
            covers_any,
            "the importance matrix was made for another model: it fits none of this one's \
             tensors; make one with refract imatrix"
        );
        Ok(())
    }
}
