//! Imported models against transformers' own tokens and perplexity.

use super::folder::{Folder, Weights};
use crate::sandbox::*;
use refract::internals::llama::tokenizer;
use safetensors::Dtype;
use serde_json::{Value, json};

/// One percent of perplexity, as a difference in mean loss.
const TOLERANCE: f64 = 0.01;

/// Checks the tokens and the perplexity, and that there are as many warnings as given.
fn assert_matches_transformers(name: &str, architecture: &str, warnings: &[&str]) {
    let folder = Folder::of(name);
    let imported = folder.import("");
    assert_eq!(imported.file.architecture(), architecture);
    let stderr = &imported.stderr;
    assert_eq!(
        stderr.matches("warning:").count(),
        warnings.len(),
        "{stderr}"
    );
    for warning in warnings {
        assert_says(stderr, warning);
    }

    let model = tokenizer::load(&imported.file).unwrap();
    let tokens_of = |case: &Value| {
        let text = case["text"].as_str().unwrap();
        json!(model.vocab().document(text, true).unwrap())
    };
    for case in items(&folder.golden["texts"]) {
        assert_eq!(tokens_of(case), case["tokens"], "{}", case["text"]);
    }
    // Once llama.cpp gets these right, their warnings can go.
    for case in items(&folder.golden["differing_texts"]) {
        assert_ne!(tokens_of(case), case["tokens"], "{}", case["text"]);
    }
    assert_has_golden_perplexity(&folder, "");
}

fn assert_has_golden_perplexity(folder: &Folder, flags: &str) {
    let record = folder.score(flags);
    let perplexity = number(&record["candidates"][0]["kld"]["ppl_reference"]);
    let ratio = perplexity / number(&folder.golden["perplexity"]);
    assert_near(ratio, 1.0, TOLERANCE);
    // A fault moves a random model's losses both ways, so their mean alone might hide it.
    assert_below(mean_chunk_error(folder, &record), TOLERANCE);
}

/// How far the loss of a chunk is from transformers', on average.
fn mean_chunk_error(folder: &Folder, record: &Value) -> f64 {
    let expected = items(&folder.golden["chunk_losses"]);
    let chunks = items(&record["candidates"][0]["kld"]["per_chunk"]);
    assert_eq!(chunks.len(), expected.len());
    let mut sum = 0.0;
    for chunk in chunks {
        let index = number(&chunk["chunk"]) as usize;
        sum += (number(&chunk["nll_reference"]) - number(&expected[index])).abs();
    }
    sum / chunks.len() as f64
}

#[test]
fn llama_matches_transformers() {
    assert_matches_transformers("llama", "llama", &[]);
}

#[test]
fn granite_moe_matches_transformers() {
    assert_matches_transformers("granite-moe", "granitemoe", &["spaces before a digit"]);
}

#[test]
fn qwen2_matches_transformers() {
    assert_matches_transformers("qwen2", "qwen2", &["NFC"]);
}

#[test]
fn qwen3_matches_transformers() {
    assert_matches_transformers("qwen3", "qwen3", &["NFC"]);
}

#[test]
fn qwen3_moe_matches_transformers() {
    assert_matches_transformers("qwen3-moe", "qwen3moe", &["NFC"]);
}

#[test]
fn mistral_matches_transformers_within_its_window() {
    assert_matches_transformers("mistral", "llama", &["only for the first 64 tokens"]);
}

#[test]
fn mistral_with_metaspace_matches_transformers() {
    assert_matches_transformers("mistral-metaspace", "llama", &["after a special token"]);
}

#[test]
fn mistral_with_tekken_matches_transformers() {
    assert_matches_transformers("mistral-tekken", "llama", &["approximates how Tekken"]);
}

#[test]
fn bf16_matches_transformers() {
    assert_has_golden_perplexity(&Folder::of("qwen3"), "--import-type bf16");
}

#[test]
fn experts_may_lie_in_several_files_and_be_counted_under_either_name() {
    let folder = Folder::of("qwen3-moe");
    let whole = folder.import("").file.hash().unwrap();
    let mut first = folder.weights();
    let second = first.split_off("model.layers.0.mlp.experts.4");
    std::fs::remove_file(folder.sandbox.path("folder/model.safetensors")).unwrap();
    folder.save("model-00001-of-00002.safetensors", &first, Dtype::BF16);
    folder.save("model-00002-of-00002.safetensors", &second, Dtype::F32);
    for key in ["num_experts", "num_local_experts"] {
        folder.edit_json("config.json", |config| {
            let settings = config.as_object_mut().unwrap();
            settings.retain(|name, _| name != "num_experts" && name != "num_local_experts");
            config[key] = json!(12);
        });
        assert_eq!(folder.import("").file.hash().unwrap(), whole);
    }
}

#[test]
fn a_token_that_only_the_settings_list_is_added() {
    let folder = Folder::of("qwen3");
    folder.edit_json("tokenizer_config.json", |settings| {
        settings["added_tokens_decoder"] = json!({ "600": { "content": "<think>" } });
    });
    let model = tokenizer::load(&folder.import("").file).unwrap();
    let tokens = model.vocab().document("<think>", true).unwrap();
    assert_eq!(json!(tokens), json!([600]));
}

/// Makes in the checkpoint a fault that an importer might make, which the golden must show.
fn assert_fault_shows(name: &str, make_fault: impl FnOnce(&mut Weights)) {
    let folder = Folder::of(name);
    folder.edit_weights(make_fault);
    let error = mean_chunk_error(&folder, &folder.score(""));
    assert_above(error, 3.0 * TOLERANCE);
}

/// Swaps each tensor whose name holds `part` with the one that has `other_part` there.
fn swap(weights: &mut Weights, part: &str, other_part: &str) {
    for (name, weight) in weights.clone() {
        if name.contains(part) {
            let other = weights.insert(name.replace(part, other_part), weight);
            weights.insert(name, other.unwrap());
        }
    }
}

/// Reorders the rows of Q and K, in heads of 16, as llama.cpp wants them for Llama alone.
fn permute_q_and_k(weights: &mut Weights) {
    for (name, weight) in weights {
        if !name.ends_with("q_proj.weight") && !name.ends_with("k_proj.weight") {
            continue;
        }
        let rows: Vec<&[f32]> = weight.values.chunks(weight.shape[1]).collect();
        let mut permuted = Vec::new();
        for head in rows.chunks(16) {
            for pair in 0..8 {
                permuted.extend([head[pair], head[pair + 8]].concat());
            }
        }
        weight.values = permuted;
    }
}

#[test]
fn a_wrong_permutation_would_show() {
    assert_fault_shows("llama", permute_q_and_k);
    assert_fault_shows("qwen3", permute_q_and_k);
}

#[test]
fn swapped_norms_would_show() {
    assert_fault_shows("qwen3", |weights| swap(weights, "q_norm", "k_norm"));
    assert_fault_shows("mistral", |weights| {
        swap(weights, "input_layernorm", "post_attention_layernorm");
    });
}

#[test]
fn swapped_biases_would_show() {
    assert_fault_shows("qwen2", |weights| {
        swap(weights, "k_proj.bias", "v_proj.bias")
    });
}

#[test]
fn a_wrong_order_of_experts_would_show() {
    assert_fault_shows("qwen3-moe", |weights| {
        swap(weights, "experts.2.", "experts.10.")
    });
    assert_fault_shows("granite-moe", |weights| {
        let fused = "model.layers.0.block_sparse_moe.input_linear.weight";
        let weight = weights.get_mut(fused).unwrap();
        let one_expert = weight.values.len() / weight.shape[0];
        weight.values.rotate_left(one_expert);
    });
}
