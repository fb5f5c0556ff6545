//! `config.json`, and the GGUF settings that follow from it.

use super::unsupported;
use crate::disk::text::read_json;
use crate::model::gguf::Metadata;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

#[derive(Deserialize)]
pub struct Config {
    #[serde(skip)]
    pub is_granite_moe: bool,
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub num_hidden_layers: u32,
    pub num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    pub vocab_size: u32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    /// Settings that only some models have.
    #[serde(flatten)]
    pub rest: Value,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let json: Value = read_json(&path, 16 << 20)?;
        let is_granite_moe = match json["architectures"][0].as_str().unwrap_or("unnamed") {
            "LlamaForCausalLM" => false,
            "GraniteMoeForCausalLM" => true,
            other => bail!(unsupported(format!("the architecture {other}"))),
        };
        ensure!(
            json["quantization_config"].is_null(),
            unsupported("weights that are already quantized")
        );
        ensure!(
            json["hidden_act"]
                .as_str()
                .is_none_or(|name| name == "silu"),
            unsupported(format!("the activation {}", json["hidden_act"]))
        );
        let config =
            Self::deserialize(json).with_context(|| format!("{} is incomplete", path.display()))?;
        let sane = (1..=512).contains(&config.num_hidden_layers)
            && (1..=1 << 22).contains(&config.vocab_size)
            && (1..=4096).contains(&config.num_attention_heads)
            && (2..=4096).contains(&config.head_size())
            && config.head_size().is_multiple_of(2);
        ensure!(
            sane,
            "{} has impossible numbers of layers, heads or tokens; download it again",
            path.display()
        );
        Ok(Self {
            is_granite_moe,
            ..config
        })
    }

    pub fn kv_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> u32 {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    pub fn experts(&self) -> Result<u32> {
        Ok(number(&self.rest, "num_local_experts")? as u32)
    }

    /// transformers 5 moved `rope_scaling` and `rope_theta` into `rope_parameters`.
    fn rope(&self) -> &Value {
        self.rest
            .get("rope_parameters")
            .filter(|rope| rope.is_object())
            .unwrap_or(&self.rest["rope_scaling"])
    }

    fn rope_type(&self) -> &str {
        let untyped = if self.rope().get("factor").is_some() {
            "of no type"
        } else {
            "default"
        };
        self.rope()["rope_type"]
            .as_str()
            .or(self.rope()["type"].as_str())
            .unwrap_or(untyped)
    }

    fn rope_base(&self) -> f64 {
        self.rope()["rope_theta"]
            .as_f64()
            .or(self.rest["rope_theta"].as_f64())
            .unwrap_or(10_000.0)
    }

    pub fn metadata(&self, name: &str) -> Result<Metadata> {
        let architecture = if self.is_granite_moe {
            "granitemoe"
        } else {
            "llama"
        };
        let key = |name: &str| format!("{architecture}.{name}");
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", architecture);
        metadata.set("general.type", "model");
        metadata.set("general.name", name);
        metadata.set("general.file_type", 1u32);
        metadata.set("general.quantization_version", 2u32);
        let counts = [
            ("block_count", self.num_hidden_layers),
            ("context_length", self.max_position_embeddings),
            ("embedding_length", self.hidden_size),
            ("feed_forward_length", self.intermediate_size),
            ("vocab_size", self.vocab_size),
            ("attention.head_count", self.num_attention_heads),
            ("attention.head_count_kv", self.kv_heads()),
            ("attention.key_length", self.head_size()),
            ("attention.value_length", self.head_size()),
            ("rope.dimension_count", self.head_size()),
        ];
        for (name, count) in counts {
            metadata.set(key(name), count);
        }
        metadata.set(key("attention.layer_norm_rms_epsilon"), self.rms_norm_eps);
        metadata.set(key("rope.freq_base"), self.rope_base() as f32);

        let partial = [&self.rest, self.rope()].iter().any(|settings| {
            settings["partial_rotary_factor"]
                .as_f64()
                .is_some_and(|share| share != 1.0)
        });
        ensure!(
            !partial && self.rest["rope_interleaved"] != true,
            unsupported("partial or interleaved RoPE")
        );
        match self.rope_type() {
            "default" | "llama3" => {}
            "linear" => {
                metadata.set(key("rope.scaling.type"), "linear");
                metadata.set(
                    key("rope.scaling.factor"),
                    number(self.rope(), "factor")? as f32,
                );
            }
            other => bail!(unsupported(format!("the RoPE scaling {other}"))),
        }
        if self.is_granite_moe {
            metadata.set(key("expert_count"), self.experts()?);
            metadata.set(
                key("expert_used_count"),
                number(&self.rest, "num_experts_per_tok")? as u32,
            );
            let scales = [
                ("attention.scale", "attention_multiplier"),
                ("embedding_scale", "embedding_multiplier"),
                ("residual_scale", "residual_multiplier"),
                ("logit_scale", "logits_scaling"),
            ];
            for (ours, theirs) in scales {
                metadata.set(key(ours), number(&self.rest, theirs)? as f32);
            }
        }
        Ok(metadata)
    }

    /// Llama 3 slows its long wavelengths by `factor`, keeps the short ones, and blends those between.
    pub fn rope_factors(&self) -> Result<Option<Vec<f32>>> {
        if self.rope_type() != "llama3" {
            return Ok(None);
        }
        let setting = |key| number(self.rope(), key);
        let (factor, low, high) = (
            setting("factor")?,
            setting("low_freq_factor")?,
            setting("high_freq_factor")?,
        );
        let (trained, size) = (
            setting("original_max_position_embeddings")?,
            self.head_size(),
        );
        let factors = (0..size).step_by(2).map(|pair| {
            let turns = trained * self.rope_base().powf(-f64::from(pair) / f64::from(size))
                / std::f64::consts::TAU;
            let kept = if turns >= high {
                1.0
            } else {
                ((turns - low) / (high - low)).max(0.0)
            };
            (1.0 / (kept + (1.0 - kept) / factor)) as f32
        });
        Ok(Some(factors.collect()))
    }
}

fn number(settings: &Value, key: &str) -> Result<f64> {
    settings[key]
        .as_f64()
        .with_context(|| format!("config.json lacks `{key}`; download it again"))
}
