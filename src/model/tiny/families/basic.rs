//! Families that each have one trait, and layers that are all much alike.

use super::{Blueprint, Part, part};
use crate::model::tiny::Tiny;

/// How many routed experts a layer has, where it has any.
const EXPERTS: u64 = 8;

pub fn dense(tiny: &Tiny) -> Blueprint {
    Blueprint {
        architecture: "llama",
        counts: transformer_counts(tiny),
        layers: vec![dense_layer(tiny.width); tiny.layers as usize],
        ..Blueprint::default()
    }
}

pub fn experts(tiny: &Tiny) -> Blueprint {
    let width = tiny.width;
    let mut counts = transformer_counts(tiny);
    counts.extend([
        ("expert_count", EXPERTS),
        ("expert_used_count", 2),
        ("expert_shared_count", 1),
        ("expert_feed_forward_length", width),
        ("leading_dense_block_count", 1),
    ]);

    let mut layer = attention(width);
    layer.push(part("ffn_norm.weight", [width]));
    layer.extend(routed_experts(width, width));
    layer.extend([
        part("ffn_gate_shexp.weight", [width, width]),
        part("ffn_up_shexp.weight", [width, width]),
        part("ffn_down_shexp.weight", [width, width]),
    ]);
    let mut layers = vec![layer; tiny.layers as usize];
    if let Some(first) = layers.first_mut() {
        *first = dense_layer(width);
    }

    Blueprint {
        architecture: "deepseek",
        counts,
        layers,
        ..Blueprint::default()
    }
}

pub fn window(tiny: &Tiny) -> Blueprint {
    let width = tiny.width;
    let mut counts = transformer_counts(tiny);
    counts.push(("attention.sliding_window", 32));

    let mut layer = attention(width);
    layer.extend([
        part("ffn_norm.weight", [width]),
        part("post_attention_norm.weight", [width]),
        part("post_ffw_norm.weight", [width]),
    ]);
    layer.extend(feed_forward(width));

    Blueprint {
        architecture: "gemma2",
        counts,
        ties_output: true,
        layers: vec![layer; tiny.layers as usize],
        ..Blueprint::default()
    }
}

pub fn recurrent(tiny: &Tiny) -> Blueprint {
    const KERNEL: u64 = 4;
    const STATE: u64 = 16;
    const TIME_STEP_RANK: u64 = 8;
    let width = tiny.width;
    let inner = 2 * width;
    let counts = vec![
        ("ssm.conv_kernel", KERNEL),
        ("ssm.inner_size", inner),
        ("ssm.state_size", STATE),
        ("ssm.time_step_rank", TIME_STEP_RANK),
    ];

    let layer = vec![
        part("attn_norm.weight", [width]),
        part("ssm_conv1d.bias", [inner]),
        part("ssm_dt.bias", [inner]),
        part("ssm_d", [inner]),
        part("ssm_in.weight", [width, 2 * inner]),
        part("ssm_conv1d.weight", [KERNEL, inner]),
        part("ssm_x.weight", [inner, TIME_STEP_RANK + 2 * STATE]),
        part("ssm_dt.weight", [TIME_STEP_RANK, inner]),
        part("ssm_a", [STATE, inner]),
        part("ssm_out.weight", [inner, width]),
    ];

    Blueprint {
        architecture: "mamba",
        counts,
        layers: vec![layer; tiny.layers as usize],
        ..Blueprint::default()
    }
}

pub fn granite(tiny: &Tiny) -> Blueprint {
    let width = tiny.width;
    let mut counts = transformer_counts(tiny);
    counts.extend([("expert_count", EXPERTS), ("expert_used_count", EXPERTS)]);

    let mut layer = attention(width);
    layer.push(part("ffn_norm.weight", [width]));
    layer.extend(routed_experts(width, feed_forward_length(width)));

    Blueprint {
        architecture: "granitemoe",
        scales: vec![("logit_scale", 1.0), ("residual_scale", 0.5)],
        counts,
        layers: vec![layer; tiny.layers as usize],
        ..Blueprint::default()
    }
}

// The pieces that several of them share.

fn transformer_counts(tiny: &Tiny) -> Vec<(&'static str, u64)> {
    let heads = tiny.width / tiny.head_size;
    vec![
        ("feed_forward_length", feed_forward_length(tiny.width)),
        ("attention.head_count", heads),
        ("attention.head_count_kv", heads),
    ]
}

fn feed_forward_length(width: u64) -> u64 {
    2 * width
}

fn dense_layer(width: u64) -> Vec<Part> {
    let mut layer = attention(width);
    layer.push(part("ffn_norm.weight", [width]));
    layer.extend(feed_forward(width));
    layer
}

fn attention(width: u64) -> Vec<Part> {
    vec![
        part("attn_norm.weight", [width]),
        part("attn_q.weight", [width, width]),
        part("attn_k.weight", [width, width]),
        part("attn_v.weight", [width, width]),
        part("attn_output.weight", [width, width]),
    ]
}

fn feed_forward(width: u64) -> Vec<Part> {
    let hidden = feed_forward_length(width);
    vec![
        part("ffn_gate.weight", [width, hidden]),
        part("ffn_up.weight", [width, hidden]),
        part("ffn_down.weight", [hidden, width]),
    ]
}

/// The router, and experts that each have `hidden` units.
fn routed_experts(width: u64, hidden: u64) -> Vec<Part> {
    vec![
        part("ffn_gate_inp.weight", [width, EXPERTS]),
        part("ffn_gate_exps.weight", [width, hidden, EXPERTS]),
        part("ffn_up_exps.weight", [width, hidden, EXPERTS]),
        part("ffn_down_exps.weight", [hidden, width, EXPERTS]),
    ]
}
