//! The types of the settings in `config.json`. One of another type would be taken as missing, and
//! its default used in silence.

use anyhow::{Result, ensure};
use serde_json::Value;

const COUNTS: &[&str] = &[
    "hidden_size",
    "intermediate_size",
    "moe_intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
    "vocab_size",
    "sliding_window",
    "num_experts",
    "num_local_experts",
    "num_experts_per_tok",
    "decoder_sparse_step",
];
const NUMBERS: &[&str] = &["rms_norm_eps", "rope_theta", "partial_rotary_factor"];
const SWITCHES: &[&str] = &[
    "tie_word_embeddings",
    "use_sliding_window",
    "norm_topk_prob",
    "rope_interleaved",
];
const GROUPS: &[&str] = &["rope_parameters", "rope_scaling"];

/// Refuses a setting that is neither null nor of its type.
pub fn check(config: &Value) -> Result<()> {
    check_each(config, COUNTS, "a whole number", Value::is_u64)?;
    check_each(config, NUMBERS, "a number", Value::is_number)?;
    check_each(config, SWITCHES, "true or false", Value::is_boolean)?;
    check_each(config, GROUPS, "an object", Value::is_object)?;
    for group in GROUPS {
        check_each(&config[group], NUMBERS, "a number", Value::is_number)?;
    }
    Ok(())
}

fn check_each(settings: &Value, keys: &[&str], kind: &str, fits: fn(&Value) -> bool) -> Result<()> {
    for key in keys {
        let value = &settings[key];
        ensure!(
            value.is_null() || fits(value),
            "config.json has {key} = {value}; write it as {kind}"
        );
    }
    Ok(())
}
