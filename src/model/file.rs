//! A GGUF model, whole or split, as its headers describe it.

use super::gguf::{Header, Metadata, Tensor, Value};
use super::{Reach, Side, shards};
use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::wording::{file_name, size};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// llama.cpp aborts on a model with more.
pub const MAX_LAYERS: u64 = 512;

/// A model's GGUF files, of which only the headers have been read.
#[derive(Debug)]
pub struct ModelFile {
    /// Its files in order. There is at least one.
    pub shards: Vec<Shard>,
    /// The metadata of the first shard, which describes the whole model.
    pub metadata: Metadata,
    /// What people know it by, where that is not its file's name.
    pub alias: Option<String>,
    pins: OnceLock<Vec<PinnedFile>>,
}

/// One file of a model, and the tensors in it.
#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    pub tensors: Vec<Tensor>,
}

impl Shard {
    /// Where its last tensor ends.
    fn end(&self) -> u64 {
        let ends = self
            .tensors
            .iter()
            .map(|tensor| tensor.offset + tensor.bytes);
        ends.max().unwrap_or(0)
    }

    fn check_not_truncated(&self) -> Result<()> {
        let needed = self.end();
        let length = std::fs::metadata(&self.path)?.len();
        ensure!(
            length >= needed,
            "{} is truncated: it has {} of {}; download it again",
            self.path.display(),
            size(length),
            size(needed)
        );
        Ok(())
    }
}

impl ModelFile {
    /// Opens a model by any of its shards, and checks that all of its data is there.
    pub fn open(path: &Path) -> Result<Self> {
        let model = Self::open_headers(path)?;
        for shard in &model.shards {
            shard.check_not_truncated()?;
        }
        Ok(model)
    }

    /// Opens a model by any of its shards. Its tensors' data may be missing.
    pub fn open_headers(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let mut shards = Vec::new();
        let mut first_metadata = None;
        for path in shards::all_paths(&path) {
            let Header { metadata, tensors } = Header::read(&path)?;
            first_metadata.get_or_insert(metadata);
            shards.push(Shard { path, tensors });
        }
        let model = Self {
            shards,
            metadata: first_metadata.context("a model has at least one file")?,
            alias: None,
            pins: OnceLock::new(),
        };
        model.check_headers(&path)?;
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

    /// Opens a file that has a hole in place of its data. It has no pins, and so is never hashed.
    pub(super) fn open_outline(path: &Path) -> Result<Self> {
        Ok(Self {
            pins: Vec::new().into(),
            ..Self::open(path)?
        })
    }

    /// Checks that the headers describe one whole language model. `path` is for messages.
    fn check_headers(&self, path: &Path) -> Result<()> {
        let path = path.display();
        let parts = self.metadata.count(shards::COUNT_KEY).unwrap_or(1).max(1);
        ensure!(
            parts == self.shards.len() as u64,
            "{path} is one of {parts} parts; \
             keep them together, named NAME-00001-of-{parts:05}.gguf and so on"
        );
        ensure!(
            self.is_language_model(),
            "{path} holds no language model (it may be a projector, an adapter or an importance \
             matrix); give the model's own GGUF"
        );
        if let Some(layers) = self.count("block_count") {
            ensure!(
                (1..=MAX_LAYERS).contains(&layers),
                "{path} is damaged: its block_count is {layers}, and llama.cpp runs from 1 to \
                 {MAX_LAYERS} layers; download or convert it again"
            );
        }
        Ok(())
    }

    fn is_language_model(&self) -> bool {
        !self.architecture().is_empty() && !self.vocabulary().is_empty() && self.parameters() > 0
    }

    /// The file to give llama.cpp.
    pub fn path(&self) -> &Path {
        &self.shards[0].path
    }

    /// What to call the model in messages and reports.
    pub fn name(&self) -> String {
        self.alias.clone().unwrap_or_else(|| file_name(self.path()))
    }

    /// Its name without the extension, the float type and the shard's number, as the start of the
    /// names of files that are made from it.
    pub fn stem(&self) -> String {
        let name = self.name().replace([':', '/'], "-");
        let ending = crate::pattern!(r"(?i)([-._]b?fp?(16|32))?(-\d{5}-of-\d{5})?\.gguf$");
        ending.replace(&name, "").into()
    }

    /// The name of the tensor that gives the logits: the embeddings', where the two are tied.
    pub fn head_name(&self) -> &'static str {
        let has_own = self.tensors().any(|tensor| tensor.name == "output.weight");
        if has_own {
            "output.weight"
        } else {
            "token_embd.weight"
        }
    }

    /// The shards as they were when this was first asked.
    pub fn pins(&self) -> Result<&[PinnedFile]> {
        if let Some(pins) = self.pins.get() {
            return Ok(pins);
        }
        let pins = PinnedFile::all(self.shards.iter().map(|shard| &shard.path))?;
        Ok(self.pins.get_or_init(|| pins))
    }

    /// One hash of the contents of all shards.
    pub fn hash(&self) -> Result<String> {
        Ok(pinned::joint_hash(self.pins()?))
    }

    /// llama.cpp's name for the architecture, such as `llama`.
    pub fn architecture(&self) -> &str {
        self.metadata.text("general.architecture").unwrap_or("")
    }

    /// A value under the model's own architecture prefix.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        self.metadata.get(&format!("{}.{key}", self.architecture()))
    }

    /// A setting that is a whole number.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.setting(key)?.as_count()
    }

    /// A setting that is one number, or one for each layer.
    pub fn count_in_layer(&self, key: &str, layer: usize) -> Option<u64> {
        match self.setting(key)? {
            Value::Array(_, by_layer) => by_layer.get(layer)?.as_count(),
            for_all_layers => for_all_layers.as_count(),
        }
    }

    /// The number of layers, without those that only draft further tokens.
    pub fn layers_run(&self) -> Option<usize> {
        let all = self.count("block_count")?;
        let drafting = self.count("nextn_predict_layers").unwrap_or(0);
        Some(all.saturating_sub(drafting) as usize)
    }

    /// The context length that the model was trained for, in tokens.
    pub fn trained_context(&self) -> Option<usize> {
        self.count("context_length").map(|tokens| tokens as usize)
    }

    /// The head size of keys or values, with the default that the GGUF format defines. Layers
    /// with a sliding window may have a size of their own.
    pub fn head_size(&self, side: Side, reach: Reach) -> Option<u64> {
        let key = match side {
            Side::K => "attention.key_length",
            Side::V => "attention.value_length",
        };
        if reach == Reach::Window
            && let Some(size) = self.count(&format!("{key}_swa"))
        {
            return Some(size);
        }
        if let Some(size) = self.count(key) {
            return Some(size);
        }
        let width = self.count("embedding_length")?;
        let heads = self.count_in_layer("attention.head_count", 0)?;
        width.checked_div(heads)
    }

    /// Whether it has multi-head latent attention, which caches one compressed row in place of K
    /// and V.
    pub fn is_mla(&self) -> bool {
        self.count("attention.key_length_mla")
            .is_some_and(|length| length > 0)
    }

    /// The text of each token, by its id.
    pub fn vocabulary(&self) -> &[Value] {
        let tokens = self.metadata.get("tokenizer.ggml.tokens");
        tokens.and_then(Value::as_array).unwrap_or(&[])
    }

    /// A hash of the tokens' texts. Reference files store it, so its recipe must never change.
    pub fn vocabulary_hash(&self) -> String {
        let mut bytes = Vec::new();
        for token in self.vocabulary() {
            if let Value::Text(text) = token {
                bytes.extend((text.len() as u64).to_le_bytes());
                bytes.extend(text);
            }
        }
        digest::of_bytes(bytes)
    }

    /// The tensors of all shards.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.shards.iter().flat_map(|shard| &shard.tensors)
    }

    /// How many numbers all tensors hold.
    pub fn parameters(&self) -> u64 {
        saturating_sum(self.tensors().map(Tensor::values))
    }

    /// The size of all tensors' data.
    pub fn weight_bytes(&self) -> u64 {
        saturating_sum(self.tensors().map(|tensor| tensor.bytes))
    }

    /// By its headers, so its data need not be there.
    pub fn file_bytes(&self) -> u64 {
        self.shards.iter().map(Shard::end).sum()
    }

    pub fn bits_per_weight(&self) -> f64 {
        8.0 * self.weight_bytes() as f64 / self.parameters() as f64
    }

    /// Whether most of the weights are in a block type.
    pub fn is_quantized(&self) -> bool {
        let is_plain = |tensor: &&Tensor| tensor.kind().is_some_and(|kind| !kind.is_quantized());
        let plain_values = saturating_sum(self.tensors().filter(is_plain).map(Tensor::values));
        plain_values < self.parameters() / 2
    }
}

/// The counts come from headers, which may be damaged.
fn saturating_sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}
