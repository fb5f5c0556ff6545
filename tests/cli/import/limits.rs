//! What the importer cannot reproduce is refused or warned of.

use super::folder::{Folder, Weight};
use serde_json::{Value, json};

#[track_caller]
fn assert_setting_is_refused(name: &str, key: &str, value: Value, cause: &str) {
    let folder = Folder::of(name);
    folder.set(key, value);
    folder.is_refused(cause);
}

#[test]
fn quantized_checkpoints_and_unknown_rope_scalings_are_refused() {
    let fp8 = json!({ "quant_method": "fp8" });
    assert_setting_is_refused("qwen3", "quantization_config", fp8, "already quantized");
    let yarn = json!({ "rope_type": "yarn", "factor": 4.0 });
    assert_setting_is_refused("qwen3", "rope_parameters", yarn, "RoPE scaling yarn");
    let llama3 = json!({ "rope_type": "llama3" });
    assert_setting_is_refused("qwen2", "rope_parameters", llama3, "on this architecture");
}

#[test]
fn experts_that_llama_cpp_would_run_otherwise_are_refused() {
    let refused = |key, value, cause| assert_setting_is_refused("qwen3-moe", key, value, cause);
    refused("norm_topk_prob", json!(false), "norm_topk_prob = false");
    refused("norm_topk_prob", Value::Null, "norm_topk_prob = false");
    refused("mlp_only_layers", json!([0]), "mlp_only_layers = [0]");
    refused(
        "num_local_experts",
        json!(11),
        "config.json implies [11, 32]",
    );

    let folder = Folder::of("qwen3-moe");
    folder.edit_weights(|weights| weights.retain(|name, _| !name.contains("experts.7.up")));
    folder.is_refused("model.layers.0.mlp.experts.7.up_proj.weight is missing");
}

#[test]
fn a_bias_that_llama_cpp_has_no_place_for_is_refused() {
    let refused = |name: &str, tensor: &str, shape: &[usize]| {
        let folder = Folder::of(name);
        let bias = format!("model.layers.0.{tensor}.bias");
        folder.edit_weights(|weights| {
            weights.insert(bias.clone(), Weight::ones(shape));
        });
        folder.is_refused(&format!("does not know the tensor {bias}"));
    };
    // A value for each expert, and one for each row of each expert.
    refused("granite-moe", "block_sparse_moe.input_linear", &[4]);
    refused("granite-moe", "block_sparse_moe.input_linear", &[4, 48]);
    refused("qwen3-moe", "mlp.experts.0.up_proj", &[16]);
    refused("qwen3", "self_attn.o_proj", &[32]);
}
