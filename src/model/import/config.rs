//! Reads and checks `config.json`.

use super::architectures::{Architecture, EXPERT_COUNT, Window};
use super::{setting_types, unsupported};
use crate::disk::text::read_json;
use crate::model::file::MAX_LAYERS;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

// These limits lie far above any real model. They bound the memory that a damaged config can ask
// for.
const MAX_CONFIG_BYTES: u64 = 16 << 20;
const MAX_VOCABULARY: u32 = 1 << 22;
const MAX_HEADS: u32 = 4096;
const MAX_HEAD_SIZE: u32 = 4096;

/// What transformers takes for a missing `sliding_window`.
const DEFAULT_WINDOW: u64 = 4096;
/// Qwen's name for [`EXPERT_COUNT`]. transformers reads either.
const OTHER_EXPERT_COUNT: &str = "num_experts";

/// A model's folder whose `config.json` the importer accepts.
pub struct Checkpoint<'a> {
    pub folder: &'a Path,
    pub architecture: &'static Architecture,
    pub config: Config,
}

impl<'a> Checkpoint<'a> {
    pub fn open(folder: &'a Path) -> Result<Self> {
        let path = folder.join("config.json");
        let json: Value = read_json(&path, MAX_CONFIG_BYTES)?;
        let architecture = supported_architecture(&json)?;
        setting_types::check(&json)?;
        check_fixed_settings(architecture, &json)?;
        let config = Config::deserialize(json)
            .with_context(|| format!("{} is incomplete", path.display()))?;
        ensure!(
            config.is_plausible(),
            "{} has impossible numbers of layers, heads or tokens; download it again",
            path.display()
        );
        Ok(Self {
            folder,
            architecture,
            config,
        })
    }

    /// How many tokens attention sees, if that is fewer than the model's context.
    pub fn sliding_window(&self) -> Option<u32> {
        let settings = &self.config.rest;
        let is_on = match self.architecture.window {
            Window::Never => false,
            Window::UnlessNull => true,
            Window::IfSwitchedOn => settings["use_sliding_window"] == true,
        };
        let tokens = match settings.get("sliding_window") {
            Some(setting) => setting.as_u64()?,
            None => DEFAULT_WINDOW,
        };
        let is_short = (1..self.config.max_position_embeddings.into()).contains(&tokens);
        (is_on && is_short).then_some(tokens as u32)
    }
}

fn supported_architecture(json: &Value) -> Result<&'static Architecture> {
    let class = json["architectures"][0].as_str().unwrap_or("unnamed");
    let Some(architecture) = Architecture::of_class(class) else {
        bail!(unsupported(format!("the architecture {class}")));
    };
    ensure!(
        json["quantization_config"].is_null(),
        unsupported("weights that are already quantized")
    );
    let activation = &json["hidden_act"];
    ensure!(
        activation.as_str().is_none_or(|name| name == "silu"),
        unsupported(format!("the activation {activation}"))
    );
    Ok(architecture)
}

fn check_fixed_settings(architecture: &Architecture, json: &Value) -> Result<()> {
    for setting in architecture.fixed_settings {
        let value = match &json[setting.key] {
            Value::Null => setting.default.into(),
            given => given.to_string(),
        };
        // Not `unsupported`: a converter would write a file that llama.cpp runs wrongly.
        ensure!(
            value == setting.needed,
            "config.json has {} = {value}, but llama.cpp runs {} only with {}; \
             choose another model",
            setting.key,
            architecture.gguf_name,
            setting.needed
        );
    }
    Ok(())
}

/// The contents of `config.json`, under the names that transformers gives them.
#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub num_hidden_layers: u32,
    pub num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    pub max_position_embeddings: u32,
    pub rms_norm_eps: f32,
    pub vocab_size: u32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    /// Settings that only some models have.
    #[serde(flatten)]
    pub rest: Value,
}

impl Config {
    fn is_plausible(&self) -> bool {
        // The heads come before their size, which may be found by dividing by them.
        (1..=MAX_LAYERS).contains(&self.num_hidden_layers.into())
            && (1..=MAX_VOCABULARY).contains(&self.vocab_size)
            && (1..=MAX_HEADS).contains(&self.num_attention_heads)
            && (2..=MAX_HEAD_SIZE).contains(&self.head_size())
            && self.head_size().is_multiple_of(2)
    }

    pub fn kv_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> u32 {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// A whole number among the settings that only some models have.
    pub fn count(&self, key: &str) -> Result<u32> {
        let has_other_name = key == EXPERT_COUNT && self.rest[OTHER_EXPERT_COUNT].is_number();
        let key = if has_other_name {
            OTHER_EXPERT_COUNT
        } else {
            key
        };
        Ok(required_number(&self.rest, key)? as u32)
    }
}

/// The number under `key` in a part of `config.json`.
pub fn required_number(settings: &Value, key: &str) -> Result<f64> {
    settings[key]
        .as_f64()
        .with_context(|| format!("config.json lacks `{key}`; download it again"))
}
