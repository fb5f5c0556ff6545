//! What the importer cannot reproduce is refused or warned of.

use super::folder::{Folder, Weight};
use crate::sandbox::*;
use serde_json::{Value, json};

#[track_caller]
fn assert_setting_is_refused(name: &str, key: &str, value: Value, cause: &str) {
    let folder = Folder::of(name);
    folder.set(key, value);
    folder.is_refused(cause);
}

#[test]
fn an_unknown_architecture_points_to_the_converter() {
    let gemma = json!(["Gemma3ForCausalLM"]);
    let cause = "the architecture Gemma3ForCausalLM; add --converter";
    assert_setting_is_refused("llama", "architectures", gemma, cause);
}

#[test]
fn quantized_checkpoints_and_unknown_rope_scalings_are_refused() {
    let fp8 = json!({ "quant_method": "fp8" });
    assert_setting_is_refused("qwen3", "quantization_config", fp8, "already quantized");
    let yarn = json!({ "rope_type": "yarn", "factor": 4.0 });
    assert_setting_is_refused(
        "qwen3",
        "rope_parameters",
        yarn.clone(),
        "RoPE scaling yarn",
    );
    assert_setting_is_refused("qwen3", "rope_scaling", yarn, "they differ; keep one");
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

#[test]
fn a_setting_of_another_type_is_named_and_not_taken_as_missing() {
    let refused = |key, value, cause| assert_setting_is_refused("mistral", key, value, cause);
    let theta = json!({ "rope_theta": "1e6" });
    refused("rope_parameters", theta, "rope_theta = \"1e6\"; write it");
    refused("sliding_window", json!(48.0), "sliding_window = 48.0");
    refused("head_dim", json!("8"), "write it as a whole number");
    refused("rope_scaling", json!("yarn"), "write it as an object");
}

#[test]
fn a_tied_output_matrix_is_dropped_only_if_it_is_a_copy() {
    let folder = Folder::of("qwen3");
    let without_copy = folder.import("").file.hash().unwrap();
    folder.edit_weights(|weights| {
        let copy = weights["model.embed_tokens.weight"].clone();
        weights.insert("lm_head.weight".into(), copy);
    });
    assert_eq!(folder.import("").file.hash().unwrap(), without_copy);

    folder.edit_weights(|weights| weights.get_mut("lm_head.weight").unwrap().values[99] = 5.0);
    folder.is_refused("set tie_word_embeddings to false");
    folder.set("tie_word_embeddings", json!(false));
    let untied = folder.import("").file;
    assert!(
        untied
            .tensors()
            .any(|tensor| tensor.name == "output.weight")
    );
}

#[test]
fn a_run_past_a_sliding_window_is_warned_of_in_its_record() {
    let folder = Folder::of("mistral");
    assert_never_says(&folder.score("")["warnings"], "past the");
    folder.set("sliding_window", json!(48));
    assert_says(&folder.score("")["warnings"], "past the 48");
    // The import is in the cache by now.
    assert_says(folder.import("").stderr, "only for the first 48 tokens");
}

#[test]
fn qwen_has_a_window_only_if_it_is_switched_on() {
    let folder = Folder::of("qwen2");
    folder.set("sliding_window", json!(48));
    assert_eq!(folder.import("").file.trained_context(), Some(512));
    folder.set("use_sliding_window", json!(true));
    assert_eq!(folder.import("").file.trained_context(), Some(48));
}

fn with_tokenizer(name: &str, edit: impl FnOnce(&mut Value)) -> Folder {
    let folder = Folder::of(name);
    folder.edit_json("tokenizer.json", edit);
    folder
}

#[test]
fn tokenizers_that_llama_cpp_lacks_are_refused() {
    let refused = |name: &str, pointer: &str, value: Value, cause: &str| {
        let edit = |tokenizer: &mut Value| *tokenizer.pointer_mut(pointer).unwrap() = value;
        with_tokenizer(name, edit).is_refused(cause);
    };
    refused("qwen2", "/normalizer/type", json!("NFKC"), "normalizer");
    refused(
        "qwen2",
        "/model/ignore_merges",
        json!(true),
        "pre-tokenizer",
    );
    refused("mistral", "/model/type", json!("Unigram"), "not BPE");
    refused("mistral", "/normalizer", Value::Null, "treats spaces");
    refused("mistral", "/model/merges/0", json!("one"), "BPE merge");
    let split = "/pre_tokenizer/split";
    refused("mistral-metaspace", split, json!(true), "treats spaces");

    let without_a_byte = with_tokenizer("mistral", |tokenizer| {
        let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
        vocabulary.remove("<0xFE>").unwrap();
    });
    without_a_byte.is_refused("lacks some");
}

#[test]
fn merges_and_added_tokens_that_llama_cpp_cannot_follow_are_warned_of() {
    let warns = |edit: fn(&mut Value), warning: &str| {
        assert_says(with_tokenizer("mistral", edit).import("").stderr, warning);
    };
    fn merges(tokenizer: &mut Value) -> &mut Vec<Value> {
        tokenizer["model"]["merges"].as_array_mut().unwrap()
    }
    let drop_a_merge = |tokenizer: &mut Value| drop(merges(tokenizer).pop());
    warns(drop_a_merge, "the merges of 1 token,");
    let sort_merges = |tokenizer: &mut Value| merges(tokenizer).sort_by_key(Value::to_string);
    warns(sort_merges, "cannot follow the merges");
    let strip = |tokenizer: &mut Value| tokenizer["added_tokens"][2]["rstrip"] = json!(true);
    warns(strip, "around 1 added token, such as `</s>`");
}
