//! Released families that have ordinary attention in every layer.

use super::dimensions::{Dimensions, EXPERTS, Gate, WINDOW, without};
use super::{Blueprint, Part, part};
use crate::model::gguf::{Kind, Value};

pub fn gemma4(size: Dimensions) -> Blueprint {
    let global = Dimensions {
        head_size: 2 * size.head_size,
        ..size
    };
    let mut counts = global.counts_with_experts();
    counts.extend([
        ("attention.key_length_swa", size.head_size),
        ("attention.value_length_swa", size.head_size),
        ("rope.dimension_count", global.head_size),
        ("rope.dimension_count_swa", size.head_size),
        ("attention.sliding_window", WINDOW),
        ("embedding_length_per_layer_input", 0),
    ]);
    let has_window = size.in_turn(&[true, false].map(Value::from));
    // A global layer takes its values from the keys' projection.
    let global_layer = without(gemma4_layer(global), "attn_v.weight");

    Blueprint {
        architecture: "gemma4",
        scales: vec![("final_logit_softcapping", 30.0)],
        counts,
        others: vec![(
            "attention.sliding_window_pattern",
            Value::Array(Kind::Bool, has_window),
        )],
        outside_layers: vec![part("rope_freqs.weight", [global.head_size / 2])],
        layers: size.in_turn(&[gemma4_layer(size), global_layer]),
        ..Blueprint::default()
    }
}

/// Attention, and then a dense network side by side with experts.
fn gemma4_layer(size: Dimensions) -> Vec<Part> {
    let mut layer = size.norms(&[
        "attn_norm.weight",
        "post_attention_norm.weight",
        "ffn_norm.weight",
        "pre_ffw_norm_2.weight",
        "post_ffw_norm.weight",
        "post_ffw_norm_1.weight",
        "post_ffw_norm_2.weight",
    ]);
    layer.extend(size.attention());
    layer.extend(size.head_norms());
    layer.extend(size.feed_forward());
    layer.extend(size.routed_experts(Gate::Fused));
    layer.extend([
        part("ffn_gate_inp.scale", [size.width]),
        part("ffn_down_exps.scale", [EXPERTS]),
    ]);
    layer
}

pub fn gpt_oss(size: Dimensions) -> Blueprint {
    let mut counts = size.counts_with_experts();
    counts.push(("attention.sliding_window", WINDOW));

    let mut layer = size.norms(&["attn_norm.weight", "post_attention_norm.weight"]);
    layer.extend(size.attention());
    layer.extend(size.routed_experts(Gate::Separate));
    layer.extend([
        part("attn_sinks.weight", [size.heads]),
        part("attn_output.bias", [size.width]),
        part("ffn_gate_inp.bias", [EXPERTS]),
        part("ffn_gate_exps.bias", [size.expert_width, EXPERTS]),
        part("ffn_up_exps.bias", [size.expert_width, EXPERTS]),
        part("ffn_down_exps.bias", [size.width, EXPERTS]),
    ]);

    Blueprint {
        architecture: "gpt-oss",
        counts,
        layers: vec![layer; size.layers],
        ..Blueprint::default()
    }
}

pub fn phi3(size: Dimensions) -> Blueprint {
    let size = Dimensions {
        kv_heads: size.heads,
        ..size
    };
    let width = size.width;
    let mut counts = size.counts();
    counts.extend([
        ("rope.dimension_count", size.head_size),
        ("rope.scaling.original_context_length", 4096),
    ]);

    let mut layer = size.norms(&["attn_norm.weight", "ffn_norm.weight"]);
    layer.extend([
        part("attn_qkv.weight", [width, 3 * width]),
        part("attn_output.weight", [width, width]),
        // The gate and the up projection.
        part("ffn_up.weight", [width, 2 * width]),
        part("ffn_down.weight", [width, width]),
    ]);

    Blueprint {
        architecture: "phi3",
        counts,
        outside_layers: vec![
            part("rope_factors_long.weight", [size.head_size / 2]),
            part("rope_factors_short.weight", [size.head_size / 2]),
        ],
        layers: vec![layer; size.layers],
        ..Blueprint::default()
    }
}
