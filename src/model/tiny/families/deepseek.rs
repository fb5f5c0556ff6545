//! DeepSeek's families, whose caches hold less than a key and a value for each token.

use super::dimensions::{Dimensions, EXPERTS, Gate, WINDOW, count_list};
use super::{Blueprint, Part, part};
use crate::model::gguf::{Kind, Value};

/// How many tokens a cell stands for in each of version 4's compressed caches.
const FINE_RATIO: u64 = 4;
const COARSE_RATIO: u64 = 128;
/// The parallel residual streams of version 4.
const STREAMS: u64 = 4;
/// llama.cpp's number for scoring experts by the root of a softplus.
const SQRT_SOFTPLUS: u64 = 4;

pub fn version_2(size: Dimensions) -> Blueprint {
    let Dimensions { width, heads, .. } = size;
    // A head's key is half rotated and half not, and its value is as long as either half.
    let half_head = size.head_size / 2;
    let rank = width / 2;
    let cached_row = rank + half_head;
    let mut counts = size.counts_with_experts();
    counts.extend([
        ("attention.head_count_kv", 1),
        ("attention.key_length", cached_row),
        ("attention.value_length", rank),
        ("attention.key_length_mla", size.head_size),
        ("attention.value_length_mla", half_head),
        ("attention.kv_lora_rank", rank),
        ("attention.q_lora_rank", rank),
        ("rope.dimension_count", half_head),
        ("expert_shared_count", 1),
        ("leading_dense_block_count", 1),
    ]);

    let mut common = size.norms(&["attn_norm.weight", "ffn_norm.weight"]);
    common.extend(low_rank_queries(size, rank));
    common.extend([
        part("attn_kv_a_mqa.weight", [width, cached_row]),
        part("attn_kv_a_norm.weight", [rank]),
        part("attn_k_b.weight", [half_head, rank, heads]),
        part("attn_v_b.weight", [rank, half_head, heads]),
        part("attn_output.weight", [heads * half_head, width]),
    ]);
    let mut layers = vec![common; size.layers];
    for (index, layer) in layers.iter_mut().enumerate() {
        if index == 0 {
            layer.extend(size.feed_forward());
        } else {
            layer.extend(size.routed_experts(Gate::Fused));
            layer.extend(size.shared_expert());
        }
    }

    Blueprint {
        architecture: "deepseek2",
        counts,
        layers,
        ..Blueprint::default()
    }
}

fn low_rank_queries(size: Dimensions, rank: u64) -> [Part; 3] {
    [
        part("attn_q_a.weight", [size.width, rank]),
        part("attn_q_a_norm.weight", [rank]),
        part("attn_q_b.weight", [rank, size.heads * size.head_size]),
    ]
}

pub fn version_4(size: Dimensions) -> Blueprint {
    let indexer_head = size.head_size;
    let size = Dimensions {
        head_size: 2 * indexer_head,
        kv_heads: 1,
        ..size
    };
    let rank = size.width / 2;
    let mut counts = size.counts_with_experts();
    counts.extend([
        ("rope.dimension_count", indexer_head / 4),
        ("attention.q_lora_rank", rank),
        ("attention.sliding_window", WINDOW),
        ("attention.output_group_count", size.heads),
        ("attention.output_lora_rank", rank / size.heads),
        ("attention.indexer.head_count", size.heads),
        ("attention.indexer.key_length", indexer_head),
        ("attention.indexer.top_k", 512),
        ("expert_shared_count", 1),
        ("expert_gating_func", SQRT_SOFTPLUS),
        ("hash_layer_count", 0),
        ("hyper_connection.count", STREAMS),
        ("hyper_connection.sinkhorn_iterations", 3),
    ]);
    let ratios = size.in_turn(&[0, FINE_RATIO, COARSE_RATIO, FINE_RATIO]);
    let clamps = vec![Value::from(10.0f32); size.layers];

    let window_only = version_4_layer(size, rank);
    let mut fine = window_only.clone();
    fine.extend(compressor(size, FINE_RATIO));
    fine.extend(indexer(size, rank, indexer_head));
    let mut coarse = window_only.clone();
    coarse.extend(compressor(size, COARSE_RATIO));

    Blueprint {
        architecture: "deepseek4",
        scales: vec![
            ("expert_weights_scale", 1.0),
            ("attention.compress_rope_freq_base", 160_000.0),
            ("hyper_connection.epsilon", 1e-6),
        ],
        counts,
        others: vec![
            ("expert_weights_norm", true.into()),
            ("attention.compress_ratios", count_list(&ratios)),
            ("swiglu_clamp_exp", Value::Array(Kind::F32, clamps)),
        ],
        outside_layers: vec![
            part("output_hc_fn.weight", [STREAMS * size.width, STREAMS]),
            part("output_hc_base.weight", [STREAMS]),
            part("output_hc_scale.weight", [1]),
        ],
        layers: size.in_turn(&[window_only, fine.clone(), coarse, fine]),
        ..Blueprint::default()
    }
}

/// What every layer has.
fn version_4_layer(size: Dimensions, rank: u64) -> Vec<Part> {
    let width = size.width;
    // A weight for reading each stream, one for writing it, and one between every two.
    let mixes = STREAMS * (2 + STREAMS);
    let mut layer = size.norms(&["attn_norm.weight", "ffn_norm.weight"]);
    layer.extend(low_rank_queries(size, rank));
    layer.extend([
        part("attn_sinks.weight", [size.heads]),
        part("attn_kv.weight", [width, size.head_size]),
        part("attn_kv_a_norm.weight", [size.head_size]),
        part("attn_output_a.weight", [size.head_size, rank]),
        part("attn_output_b.weight", [rank, width]),
        part("hc_attn_fn.weight", [STREAMS * width, mixes]),
        part("hc_attn_base.weight", [mixes]),
        part("hc_attn_scale.weight", [3]),
        part("hc_ffn_fn.weight", [STREAMS * width, mixes]),
        part("hc_ffn_base.weight", [mixes]),
        part("hc_ffn_scale.weight", [3]),
        part("exp_probs_b.bias", [EXPERTS]),
    ]);
    layer.extend(size.routed_experts(Gate::Separate));
    layer.extend(size.shared_expert());
    layer
}

/// What makes one cell of `ratio` tokens. Fine cells overlap, so a token gives them two rows.
fn compressor(size: Dimensions, ratio: u64) -> [Part; 4] {
    let rows = if ratio == FINE_RATIO { 2 } else { 1 };
    let projected = rows * size.head_size;
    [
        part("attn_compressor_kv.weight", [size.width, projected]),
        part("attn_compressor_gate.weight", [size.width, projected]),
        part("attn_compressor_ape.weight", [projected, ratio]),
        part("attn_compressor_norm.weight", [size.head_size]),
    ]
}

/// What chooses the fine cells that a token attends to. It has a compressor of its own.
fn indexer(size: Dimensions, rank: u64, head_size: u64) -> [Part; 6] {
    let projected = 2 * head_size;
    [
        part("indexer.proj.weight", [size.width, size.heads]),
        part("indexer.attn_q_b.weight", [rank, size.heads * head_size]),
        part("indexer_compressor_kv.weight", [size.width, projected]),
        part("indexer_compressor_gate.weight", [size.width, projected]),
        part("indexer_compressor_ape.weight", [projected, FINE_RATIO]),
        part("indexer_compressor_norm.weight", [head_size]),
    ]
}
