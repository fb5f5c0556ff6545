//! One way of running a model, and its spec: `key=value,key=value`.

mod endpoint;
mod naming;
mod parse;
mod parts;
mod recorded;
mod spelling;

pub use endpoint::Endpoint;
pub use naming::{Naming, Titled};
pub use parse::ALL_LAYERS;
pub use parts::{AUTO, Cache, Kernels, Label, Placement, Recipe, Source, is_float_type};
pub use recorded::RecordedSpec;

use crate::wording::suggestion;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const KEYS: &[&str] = &[
    "ctk",
    "ctv",
    "attn_rot_disable",
    "attn_rot_k",
    "attn_rot_v",
    "fa",
    "model",
    "quant",
    "imatrix",
    "tensor-type",
    "recipe",
    "token-embedding-type",
    "output-tensor-type",
    "experts",
    "experts-type",
    "calibration",
    "ram",
    "repack",
    "bin",
    "url",
    "served-model",
    "deployment",
    "concurrency",
    "ub",
    "ngl",
    "n-cpu-moe",
    "override-tensor",
    "tensor-split",
    "name",
    "group",
];

const DEFAULT_MICRO_BATCH: usize = 512;

/// One way of running a model. It is serialized as its canonical spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Variant {
    pub source: Source,
    pub recipe: Recipe,
    pub cache: Cache,
    pub placement: Placement,
    pub label: Label,
}

impl Variant {
    /// Whether a server runs it, with settings of its own that are not known here.
    pub fn is_served(&self) -> bool {
        self.source.endpoint.url.is_some()
    }

    /// The most tokens that llama.cpp computes at once.
    pub fn micro_batch(&self) -> usize {
        self.placement.micro_batch.unwrap_or(DEFAULT_MICRO_BATCH)
    }

    /// Another batch shape than its own, which takes other kernels and so changes only rounding.
    ///
    /// The CPU's attention changes below 64 tokens. A GPU's products change only at 8 or fewer,
    /// where it is also not sent the weights that stay on the host.
    pub fn floor_micro_batch(&self, kernels: Kernels) -> usize {
        match (kernels, self.micro_batch()) {
            (Kernels::Cpu, 32) | (Kernels::Gpu, ..=8) => 64,
            (Kernels::Cpu, _) => 32,
            (Kernels::Gpu, _) => 8,
        }
    }

    /// The variables that a process running this variant is given.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let switches = [
            ("LLAMA_ATTN_ROT_DISABLE", self.cache.rotation_disabled),
            ("LLAMA_ATTN_ROT_K_OVERRIDE", self.cache.rotate_k),
            ("LLAMA_ATTN_ROT_V_OVERRIDE", self.cache.rotate_v),
        ];
        let mut variables = self.placement.env.clone();
        for (name, switch) in switches {
            if let Some(is_on) = switch {
                variables.insert(name.into(), spelling::bit(is_on));
            }
        }
        variables
    }

    /// This variant with whatever it leaves open taken from flags that all variants share.
    pub fn over(&self, shared: &Self) -> Self {
        let mut merged = self.clone();
        if self.is_served() {
            return merged;
        }
        merged.source.bin = merged.source.bin.or(shared.source.bin.clone());
        merged.placement = merged.placement.over(&shared.placement);
        merged
    }

    /// This variant with other types for K and V.
    pub fn with_cache_types(&self, k_type: &str, v_type: &str) -> Self {
        let mut changed = self.clone();
        changed.cache.k_type = k_type.into();
        changed.cache.v_type = v_type.into();
        changed
    }

    /// This variant with an f16 cache.
    pub fn with_plain_cache(&self) -> Self {
        self.with_cache_types("f16", "f16")
    }

    /// This variant with another micro-batch size.
    pub fn with_micro_batch(&self, tokens: usize) -> Self {
        let mut changed = self.clone();
        changed.placement.micro_batch = Some(tokens);
        changed
    }

    /// This variant with no layer on a GPU.
    pub fn on_cpu(&self) -> Self {
        let mut changed = self.clone();
        changed.placement.gpu_layers = Some(0);
        changed
    }

    /// This variant with so many layers on a GPU, or as it is.
    pub fn with_gpu_layers(&self, layers: Option<u32>) -> Self {
        let mut changed = self.clone();
        if let Some(layers) = layers {
            changed.placement.gpu_layers = Some(layers as i32);
        }
        changed
    }

    /// This variant under a name of the caller's choice.
    pub fn named(&self, name: &str) -> Self {
        let mut changed = self.clone();
        changed.label.name = Some(name.into());
        changed
    }

    /// Without the keys that only say what to call it.
    pub fn unlabelled(&self) -> Self {
        Self {
            label: Label::default(),
            ..self.clone()
        }
    }

    /// Without the keys that only say where its weights and programs come from, or what to call it.
    pub fn runtime_keys(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            placement: self.placement.clone(),
            ..Self::default()
        }
    }

    /// Every value that may name a file or a folder.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.source.model.iter().map(PathBuf::from));
        paths.extend(self.placement.env.values().map(PathBuf::from));
        paths.extend(self.placement.passed_on.values().map(PathBuf::from));
        paths.extend(self.recipe.files().cloned());
        paths
    }

    /// Makes the paths of a variant from a config file relative to that file's folder.
    pub fn anchor(&mut self, folder: &Path) {
        if let Some(model) = &mut self.source.model {
            *model = super::config::anchored_model(model, folder);
        }
        if let Some(imatrix) = &mut self.recipe.imatrix {
            *imatrix = super::config::anchored_imatrix(imatrix, folder);
        }
        let mut paths = vec![
            &mut self.recipe.tensor_type_file,
            &mut self.recipe.calibration,
        ];
        if self.source.names_programs() {
            paths.push(&mut self.source.bin);
        }
        for path in paths.into_iter().flatten() {
            *path = folder.join(&*path);
        }
    }

    /// A warning, if a missing comma has made a setting part of the name or the group.
    pub fn swallowed_setting(&self) -> Option<String> {
        let in_force: Vec<String> = self.settings().iter().map(ToString::to_string).collect();
        let is_idle_setting = |word: &&str| {
            let has_our_keys = |spec: Self| spec.placement.passed_on.is_empty();
            word.contains('=')
                && word.parse().is_ok_and(has_our_keys)
                && !in_force.iter().any(|setting| setting == word)
        };
        let texts = self.label.name.iter().chain(&self.label.group);
        let mut later_words = texts.flat_map(|text| text.split([' ', ';', '\t', '\n']).skip(1));
        let word = later_words.find(is_idle_setting)?;
        Some(format!(
            "`{word}` is part of a name here, and sets nothing; put a comma before it"
        ))
    }

    /// Refuses keys that are not ours, for a backend that has no program to pass them on to.
    pub fn check_known_keys(&self) -> Result<()> {
        if let Some(key) = self.placement.passed_on.keys().next() {
            let hint = suggestion(key, KEYS);
            bail!("unknown key `{key}`; {hint} (only --backend llamacpp passes other keys on)");
        }
        Ok(())
    }
}
