//! Dividing a model's tensors among files, as llama-gguf-split does.

use super::without_extension;
use crate::model::gguf::{Metadata, Tensor, Writer};
use crate::model::shards::{name_of, set_keys};
use crate::wording::{file_name, size};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// What one file holds.
pub struct Shard {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

impl Shard {
    pub fn bytes(&self) -> u64 {
        Writer::file_length(&self.metadata, &self.tensors)
    }
}

/// Shards of at most `most_bytes` each. Only the first has the model's metadata.
pub fn split(
    metadata: &Metadata,
    tensors: Vec<Tensor>,
    most_bytes: Option<u64>,
) -> Result<Vec<Shard>> {
    let whole = Shard {
        metadata: metadata.clone(),
        tensors,
    };
    let Some(most_bytes) = most_bytes.filter(|&most| whole.bytes() > most) else {
        return Ok(vec![whole]);
    };

    let total_tensors = whole.tensors.len();
    let mut shards = fill_shards(whole, most_bytes)?;
    let count = u16::try_from(shards.len()).ok();
    let count = count.context("that would be too many shards; raise --split-size")?;
    for (number, shard) in (0..).zip(&mut shards) {
        set_keys(&mut shard.metadata, number, count, total_tensors);
    }
    Ok(shards)
}

/// Puts each tensor in the last shard, or else in a new one.
fn fill_shards(whole: Shard, most_bytes: u64) -> Result<Vec<Shard>> {
    let mut shards = Vec::new();
    let mut current = empty_shard(whole.metadata);
    let mut used = current.bytes();
    ensure!(
        used <= most_bytes,
        "the metadata alone takes {}; raise --split-size",
        size(used)
    );
    for tensor in whole.tensors {
        // This counts a bare header for each tensor, which more than covers its entry.
        let needed = Writer::file_length(&Metadata::default(), std::slice::from_ref(&tensor));
        if used + needed > most_bytes {
            shards.push(current);
            current = empty_shard(Metadata::default());
            used = current.bytes();
        }
        used += needed;
        ensure!(
            used <= most_bytes,
            "{} alone takes {}, and a tensor cannot be split; raise --split-size",
            tensor.name,
            size(used)
        );
        current.tensors.push(tensor);
    }
    shards.push(current);
    Ok(shards)
}

/// Its split keys take their room, but do not have their values yet.
fn empty_shard(mut metadata: Metadata) -> Shard {
    set_keys(&mut metadata, 0, 0, 0);
    Shard {
        metadata,
        tensors: Vec::new(),
    }
}

/// The files of a model that is called `target` as a whole.
pub fn paths(target: &Path, shards: usize) -> Vec<PathBuf> {
    if shards == 1 {
        return vec![target.into()];
    }
    let name = file_name(target);
    let stem = without_extension(&name);
    let path_of = |number| target.with_file_name(name_of(stem, number, shards));
    (1..=shards).map(path_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::TensorType;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]
        #[test]
        fn shards_keep_to_their_size_and_hold_every_tensor_in_order(
            lengths in prop::collection::vec(1u64..200, 1..40),
            most_bytes in 1200u64..8000,
        ) {
            let mut tensors = Vec::new();
            for (index, &length) in lengths.iter().enumerate() {
                let name = format!("tensor.{index}");
                tensors.push(Tensor::planned(name, vec![length], TensorType::F32).unwrap());
            }
            let shards = split(&Metadata::default(), tensors.clone(), Some(most_bytes)).unwrap();

            prop_assert!(shards.iter().all(|shard| shard.bytes() <= most_bytes));
            let held: Vec<Tensor> = shards.into_iter().flat_map(|shard| shard.tensors).collect();
            prop_assert_eq!(held, tensors);
        }
    }
}
