//! A GGUF model, whole or split, as its headers describe it.

use super::gguf::{Header, Metadata, Tensor, Value};
use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::wording::{file_name, size};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// llama.cpp aborts on a model with more.
const MOST_LAYERS: u64 = 512;

#[derive(Debug)]
pub struct ModelFile {
    pub shards: Vec<Shard>,
    pub metadata: Metadata,
    /// What people know it by, where that is not its file's name.
    pub alias: Option<String>,
    pins: OnceLock<Vec<PinnedFile>>,
}

#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    pub tensors: Vec<Tensor>,
}

/// The names of all shards, if `name` is that of one: `STEM-00001-of-00003.gguf`.
pub(super) fn shard_names(name: &str) -> Option<Vec<String>> {
    let (front, total) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = front.rsplit_once('-')?;
    let count = |digits: &str| {
        digits
            .parse::<u16>()
            .ok()
            .filter(|count| digits.len() == 5 && *count > 0)
    };
    count(number)?;
    Some(
        (1..=count(total)?)
            .map(|number| format!("{stem}-{number:05}-of-{total}.gguf"))
            .collect(),
    )
}

impl ModelFile {
    /// Opens a model by any of its shards, and checks that all of its data is there.
    pub fn open(path: &Path) -> Result<Self> {
        let model = Self::open_headers(path)?;
        for shard in &model.shards {
            let needed = shard
                .tensors
                .iter()
                .map(|tensor| tensor.offset + tensor.bytes)
                .max()
                .unwrap_or(0);
            let length = std::fs::metadata(&shard.path)?.len();
            ensure!(
                length >= needed,
                "{} is truncated: it has {} of {}; download it again",
                shard.path.display(),
                size(length),
                size(needed)
            );
        }
        Ok(model)
    }

    pub fn open_headers(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let paths = match shard_names(&file_name(&path)) {
            Some(names) => names.iter().map(|name| path.with_file_name(name)).collect(),
            None => vec![path.clone()],
        };
        let (mut shards, mut first) = (Vec::new(), None);
        for path in paths {
            let Header { metadata, tensors } = Header::read(&path)?;
            first.get_or_insert(metadata);
            shards.push(Shard { path, tensors });
        }
        let metadata = first.context("a model has at least one file")?;
        let model = Self {
            shards,
            metadata,
            alias: None,
            pins: OnceLock::new(),
        };
        let parts = model.metadata.count("split.count").unwrap_or(1).max(1);
        ensure!(
            parts == model.shards.len() as u64,
            "{} is one of {parts} parts; keep them together, named NAME-00001-of-{parts:05}.gguf and so on",
            path.display()
        );
        ensure!(
            model.is_language_model(),
            "{} holds no language model (it may be a projector, an adapter or an importance matrix); give the model's own GGUF",
            path.display()
        );
        if let Some(layers) = model.count("block_count") {
            ensure!(
                (1..=MOST_LAYERS).contains(&layers),
                "{} is damaged: its block_count is {layers}, and llama.cpp runs from 1 to {MOST_LAYERS} layers; download or convert it again",
                path.display()
            );
        }
        Ok(model)
    }

    /// Opens a model whose shards must still be those that were pinned.
    pub fn open_pinned(path: &Path, pins: &[PinnedFile]) -> Result<Self> {
        let pins = pinned::confirm_all(pins)?;
        Ok(Self {
            pins: pins.into(),
            ..Self::open(path)?
        })
    }

    fn is_language_model(&self) -> bool {
        !self.architecture().is_empty() && !self.vocabulary().is_empty() && self.parameters() > 0
    }

    /// The file to give llama.cpp.
    pub fn path(&self) -> &Path {
        &self.shards[0].path
    }

    pub fn name(&self) -> String {
        self.alias.clone().unwrap_or_else(|| file_name(self.path()))
    }

    /// The shards as they were when this was first asked.
    pub fn pins(&self) -> Result<&[PinnedFile]> {
        if let Some(pins) = self.pins.get() {
            return Ok(pins);
        }
        let pins = PinnedFile::all(self.shards.iter().map(|shard| &shard.path))?;
        Ok(self.pins.get_or_init(|| pins))
    }

    pub fn hash(&self) -> Result<String> {
        Ok(pinned::joint_hash(self.pins()?))
    }

    pub fn architecture(&self) -> &str {
        self.metadata.text("general.architecture").unwrap_or("")
    }

    /// A value under the model's own architecture prefix.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        self.metadata.get(&format!("{}.{key}", self.architecture()))
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.setting(key)?.as_count()
    }

    /// A setting that is one number, or one for each layer.
    pub fn count_in_layer(&self, key: &str, layer: usize) -> Option<u64> {
        let value = self.setting(key)?;
        value
            .as_array()
            .map_or(Some(value), |layers| layers.get(layer))?
            .as_count()
    }

    /// Without the layers that only draft further tokens.
    pub fn layers_run(&self) -> Option<usize> {
        Some(
            self.count("block_count")?
                .saturating_sub(self.count("nextn_predict_layers").unwrap_or(0))
                as usize,
        )
    }

    pub fn trained_context(&self) -> Option<usize> {
        self.count("context_length").map(|tokens| tokens as usize)
    }

    /// The head size of `key` or `value`, with the default that the GGUF format defines.
    pub fn head_size(&self, side: &str, in_window: bool) -> Option<u64> {
        let windowed = self
            .count(&format!("attention.{side}_length_swa"))
            .filter(|_| in_window);
        windowed
            .or(self.count(&format!("attention.{side}_length")))
            .or_else(|| {
                self.count("embedding_length")?
                    .checked_div(self.count_in_layer("attention.head_count", 0)?)
            })
    }

    /// Multi-head latent attention, which caches one compressed row in place of K and V.
    pub fn is_mla(&self) -> bool {
        self.count("attention.key_length_mla")
            .is_some_and(|length| length > 0)
    }

    pub fn vocabulary(&self) -> &[Value] {
        self.metadata
            .get("tokenizer.ggml.tokens")
            .and_then(Value::as_array)
            .unwrap_or(&[])
    }

    /// Reference files store it: it never changes.
    pub fn vocabulary_hash(&self) -> String {
        let mut bytes = Vec::new();
        for token in self.vocabulary() {
            if let Value::Text(text) = token {
                bytes.extend((text.len() as u64).to_le_bytes().iter().chain(text));
            }
        }
        digest::of_bytes(bytes)
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.shards.iter().flat_map(|shard| &shard.tensors)
    }

    pub fn parameters(&self) -> u64 {
        self.tensors()
            .map(Tensor::values)
            .fold(0, u64::saturating_add)
    }

    pub fn weight_bytes(&self) -> u64 {
        self.tensors()
            .map(|tensor| tensor.bytes)
            .fold(0, u64::saturating_add)
    }

    pub fn bits_per_weight(&self) -> f64 {
        8.0 * self.weight_bytes() as f64 / self.parameters() as f64
    }

    /// Whether most of the weights are in a block type.
    pub fn is_quantized(&self) -> bool {
        let plain = self
            .tensors()
            .filter(|tensor| tensor.kind().is_some_and(|kind| !kind.is_quantized()));
        plain.map(Tensor::values).fold(0, u64::saturating_add) < self.parameters() / 2
    }
}
