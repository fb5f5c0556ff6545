//! Tiny models with random weights, for `selftest` and for tests. llama.cpp runs them as any other.
//!
//! `families/` lists each family's metadata and tensors. This file fills and writes them.

mod families;
mod tokenizer;

pub use families::Family;

use super::gguf::{Metadata, Tensor, Writer};
use super::shards;
use crate::ggml::TensorType;
use anyhow::Result;
use families::{Blueprint, Part, part};
use rand::Rng;
use std::fs::File;
use std::path::{Path, PathBuf};
use tokenizer::Tokenizer;

const CONTEXT_LENGTH: u64 = 8192;
const NORM_EPSILON: f32 = 1e-5;
/// A matrix with one of these in its name stays f32, as a vector does.
const F32_MATRICES: [&str; 8] = [
    "gate_inp", ".conv.", "conv1d", "ssm_a", "ssm_d", "norm", ".bias", "_ape",
];
/// Weights are uniform within this much over the root of the row length. About √3, which keeps
/// the variance of what passes through a matrix.
const GAIN: f32 = 1.7;
/// Larger for the output, so that some tokens are clearly likelier than others.
const OUTPUT_GAIN: f32 = 4.0;
/// Where answers end, the end token's logit varies this much more than the others. It is then the
/// likeliest at about one step in ten.
const END_GAIN: f32 = 2.6;
/// How much of an expert is its own. Rounding now and then routes a token to another expert, and
/// with wholly different ones that alone would lift the floor a thousandfold.
const EXPERTS_OWN_SHARE: f32 = 0.1;

/// The settings of a tiny model. The same settings always give the same bytes.
#[derive(Clone, Debug)]
pub struct Tiny {
    pub family: Family,
    pub seed: u64,
    pub layers: u32,
    /// The length of an embedding.
    pub width: u64,
    pub head_size: u64,
    /// Tokens beyond the bytes and markers, at most 1,378.
    pub merges: usize,
    /// Tokens that no text gives fill the vocabulary up to this size.
    pub least_vocabulary: usize,
    /// How many files the model is split into.
    pub shards: u16,
    /// The type of the matrices other than the down projections.
    pub matrix_type: TensorType,
    /// The type of the down projections.
    pub down_type: TensorType,
}

impl Default for Tiny {
    fn default() -> Self {
        Self {
            family: Family::Dense,
            seed: 1,
            layers: 2,
            width: 128,
            head_size: 64,
            merges: tokenizer::MAX_MERGES,
            least_vocabulary: 0,
            shards: 1,
            matrix_type: TensorType::F16,
            down_type: TensorType::F16,
        }
    }
}

impl Tiny {
    /// The default model of a family, with enough layers to have each kind of them.
    #[cfg(feature = "internals")]
    pub fn of(family: Family) -> Self {
        let default = Self::default();
        Self {
            family,
            layers: if family.is_released() {
                4
            } else {
                default.layers
            },
            ..default
        }
    }

    /// Writes `NAME.gguf`, or its shards, and returns the file to load.
    pub fn write(&self, folder: &Path, name: &str) -> Result<PathBuf> {
        let blueprint = self.family.blueprint(self);
        let tokenizer = Tokenizer::new(self.merges, self.least_vocabulary);
        let metadata = self.metadata(&blueprint, &tokenizer);
        let tensors = self.tensors(&blueprint, &tokenizer)?;
        if self.shards == 1 {
            let path = folder.join(format!("{name}.gguf"));
            self.write_file(&path, &metadata, &tensors)?;
            return Ok(path);
        }

        let path_of = |shard: u16| {
            let number = usize::from(shard) + 1;
            folder.join(shards::name_of(name, number, self.shards.into()))
        };
        let tensors_per_shard = tensors.len().div_ceil(self.shards.into());
        for (shard, own_tensors) in (0..self.shards).zip(tensors.chunks(tensors_per_shard)) {
            let mut own_metadata = match shard {
                0 => metadata.clone(),
                _ => Metadata::default(),
            };
            shards::set_keys(&mut own_metadata, shard, self.shards, tensors.len());
            self.write_file(&path_of(shard), &own_metadata, own_tensors)?;
        }
        Ok(path_of(0))
    }

    /// The metadata that every family has, around the blueprint's own.
    fn metadata(&self, blueprint: &Blueprint, tokenizer: &Tokenizer) -> Metadata {
        let key = |name: &str| format!("{}.{name}", blueprint.architecture);
        let mut metadata = tokenizer.metadata();
        metadata.set("general.architecture", blueprint.architecture);
        metadata.set(key("attention.layer_norm_rms_epsilon"), NORM_EPSILON);
        for &(name, scale) in &blueprint.scales {
            metadata.set(key(name), scale);
        }
        let common_counts = [
            ("block_count", self.layers.into()),
            ("context_length", CONTEXT_LENGTH),
            ("embedding_length", self.width),
        ];
        for &(name, count) in common_counts.iter().chain(&blueprint.counts) {
            metadata.set(key(name), count as u32);
        }
        for (name, value) in &blueprint.others {
            metadata.set(key(name), value.clone());
        }
        metadata
    }

    /// The tensors that every family has, and then the blueprint's layers.
    fn tensors(&self, blueprint: &Blueprint, tokenizer: &Tokenizer) -> Result<Vec<Tensor>> {
        let embeddings = [self.width, tokenizer.vocabulary_size()];
        let mut outside_layers = vec![
            part("token_embd.weight", embeddings),
            part(blueprint.output_norm, [self.width]),
        ];
        if !blueprint.ties_output {
            outside_layers.push(part("output.weight", embeddings));
        }
        outside_layers.extend_from_slice(&blueprint.outside_layers);

        let mut tensors = Vec::new();
        for part in &outside_layers {
            tensors.push(self.tensor("", part)?);
        }
        for (layer, parts) in blueprint.layers.iter().enumerate() {
            for part in parts {
                tensors.push(self.tensor(&format!("blk.{layer}."), part)?);
            }
        }
        Ok(tensors)
    }

    fn tensor(&self, prefix: &str, part: &Part) -> Result<Tensor> {
        let Part { name, shape } = part;
        let stays_f32 = shape.len() == 1 || F32_MATRICES.iter().any(|word| name.contains(word));
        let kind = if stays_f32 {
            TensorType::F32
        } else if name.contains("down") {
            self.down_type
        } else {
            self.matrix_type
        };
        Tensor::planned(format!("{prefix}{name}"), shape.clone(), kind)
    }

    fn write_file(&self, path: &Path, metadata: &Metadata, tensors: &[Tensor]) -> Result<()> {
        let writer = Writer::start(&File::create(path)?, metadata, tensors.to_vec())?;
        for tensor in tensors {
            let kind = tensor.kind().unwrap_or(TensorType::F32);
            let bytes = kind.encode(&self.random_weights(tensor))?;
            writer.write(&tensor.name, 0, &bytes)?;
        }
        Ok(())
    }

    fn random_weights(&self, tensor: &Tensor) -> Vec<f32> {
        let centre = centre_of(&tensor.name);
        let reach = self.reach_of(tensor);
        let mut rng = crate::seeded::stream(self.seed, &tensor.name);
        let mut weights: Vec<f32> = (0..tensor.values())
            .map(|_| centre + rng.random_range(-reach..reach))
            .collect();
        if tensor.name == "output.weight" && self.family.is_released() {
            let width = self.width as usize;
            for weight in &mut weights[tokenizer::EOS_ID as usize * width..][..width] {
                *weight *= END_GAIN;
            }
        }
        if tensor.name.contains("_exps") && self.family.is_released() {
            make_experts_alike(&mut weights, &tensor.shape);
        }
        weights
    }

    /// How far a tensor's weights lie from their centre, at most.
    fn reach_of(&self, tensor: &Tensor) -> f32 {
        let name = tensor.name.as_str();
        let root_of_row = (tensor.shape[0] as f32).sqrt();
        match name {
            "output.weight" => OUTPUT_GAIN / root_of_row,
            // The last token then weighs as much as all before it, so each step is a new draw.
            "token_embd.weight" if self.family.is_released() => 1.0,
            _ if name.ends_with("ssm_a") => (GAIN / root_of_row).min(0.5),
            _ => GAIN / root_of_row,
        }
    }
}

/// Moves every expert most of the way to the first. The experts are the shape's last dimension.
fn make_experts_alike(weights: &mut [f32], shape: &[u64]) {
    let per_expert: u64 = shape[..shape.len() - 1].iter().product();
    let (first, others) = weights.split_at_mut(per_expert as usize);
    for (weight, &common) in others.iter_mut().zip(first.iter().cycle()) {
        *weight = common + EXPERTS_OWN_SHARE * (*weight - common);
    }
}

/// The value that a tensor's weights lie around.
fn centre_of(name: &str) -> f32 {
    if name == "rope_factors_long.weight" {
        // Far from the short factors, so that using the wrong ones shows.
        8.0
    } else if name.contains("norm") || name.starts_with("rope_") || name.ends_with(".scale") {
        1.0
    } else if name.ends_with("ssm_a") {
        // A recurrent state decays only where this is negative.
        -1.0
    } else {
        0.0
    }
}
