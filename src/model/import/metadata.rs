//! The GGUF metadata of an imported model.

use super::config::{Checkpoint, required_number};
use super::options::MatrixType;
use super::rope::{Rope, Scaling};
use super::{tokenizer, unsupported};
use crate::ggml::QUANTIZATION_VERSION;
use crate::model::gguf::{Metadata, Value};
use anyhow::{Result, ensure};

/// A key without the architecture's prefix, and its value.
type Setting = (&'static str, Value);

pub struct Description {
    pub metadata: Metadata,
    /// Where llama.cpp will not do as transformers does.
    pub warnings: Vec<String>,
}

/// All metadata of the model, which is to be called `name`.
pub fn describe(checkpoint: &Checkpoint, name: &str, matrices: MatrixType) -> Result<Description> {
    let architecture = checkpoint.architecture.gguf_name;
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", architecture);
    metadata.set("general.type", "model");
    metadata.set("general.name", name);
    metadata.set("general.file_type", matrices.file_type());
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);

    let mut settings = common_settings(checkpoint);
    settings.extend(rope_settings(checkpoint)?);
    settings.extend(extra_settings(checkpoint)?);
    for (key, value) in settings {
        metadata.set(format!("{architecture}.{key}"), value);
    }

    let mut warnings = tokenizer::describe(checkpoint, &mut metadata)?;
    if let Some(window) = checkpoint.sliding_window() {
        warnings.push(format!(
            "llama.cpp ignores this model's sliding window, so it is right only for the first \
             {window} tokens; the GGUF gives that as its trained context"
        ));
    }
    Ok(Description { metadata, warnings })
}

fn common_settings(checkpoint: &Checkpoint) -> Vec<Setting> {
    let config = &checkpoint.config;
    let epsilon = config.rms_norm_eps;
    // Commands warn when they go past this, which is where a window would start to matter.
    let window = checkpoint.sliding_window();
    let context = window.unwrap_or(config.max_position_embeddings);
    vec![
        ("block_count", config.num_hidden_layers.into()),
        ("context_length", context.into()),
        ("embedding_length", config.hidden_size.into()),
        ("feed_forward_length", config.intermediate_size.into()),
        ("vocab_size", config.vocab_size.into()),
        ("attention.head_count", config.num_attention_heads.into()),
        ("attention.head_count_kv", config.kv_heads().into()),
        ("attention.key_length", config.head_size().into()),
        ("attention.value_length", config.head_size().into()),
        ("rope.dimension_count", config.head_size().into()),
        ("attention.layer_norm_rms_epsilon", epsilon.into()),
    ]
}

fn rope_settings(checkpoint: &Checkpoint) -> Result<Vec<Setting>> {
    let rope = Rope::of(&checkpoint.config);
    rope.check_layout()?;
    let mut settings = vec![("rope.freq_base", Value::from(rope.base() as f32))];
    match rope.scaling()? {
        Scaling::None => {}
        Scaling::Linear { factor } => {
            settings.push(("rope.scaling.type", Value::from("linear")));
            settings.push(("rope.scaling.factor", Value::from(factor as f32)));
        }
        Scaling::Llama3 => ensure!(
            checkpoint.architecture.takes_rope_factors,
            unsupported("the RoPE scaling llama3 on this architecture")
        ),
    }
    Ok(settings)
}

/// The settings that the architecture's table lists.
fn extra_settings(checkpoint: &Checkpoint) -> Result<Vec<Setting>> {
    let config = &checkpoint.config;
    let mut settings = Vec::new();
    for rule in checkpoint.architecture.extra_counts {
        let count = config.count(rule.source)?;
        settings.push((rule.target, count.into()));
    }
    for rule in checkpoint.architecture.extra_scales {
        let scale = required_number(&config.rest, rule.source)? as f32;
        settings.push((rule.target, scale.into()));
    }
    Ok(settings)
}
