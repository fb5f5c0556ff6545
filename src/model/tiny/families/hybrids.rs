//! Released families in which some layers keep a recurrent state, and others a KV cache.

use super::dimensions::{Dimensions, EXPERTS, Gate, count_list, without};
use super::{Blueprint, Part, part};

/// How many tokens a state-space layer's convolution sees.
const KERNEL: u64 = 4;
/// A state-space layer's heads, and the groups that share keys among them.
const STATE_HEADS: u64 = 4;
const STATE_GROUPS: u64 = 2;

/// The sizes of a state-space layer.
#[derive(Clone, Copy)]
struct StateSpace {
    /// The values of all heads together.
    inner: u64,
    /// The length of a key.
    state: u64,
}

impl StateSpace {
    fn counts(self) -> [(&'static str, u64); 5] {
        [
            ("ssm.conv_kernel", KERNEL),
            ("ssm.inner_size", self.inner),
            ("ssm.state_size", self.state),
            ("ssm.time_step_rank", STATE_HEADS),
            ("ssm.group_count", STATE_GROUPS),
        ]
    }

    /// The channels of the convolution: the values, and each group's query and key.
    fn channels(self) -> u64 {
        self.inner + 2 * STATE_GROUPS * self.state
    }
}

pub fn qwen35_moe(size: Dimensions) -> Blueprint {
    let width = size.width;
    let space = StateSpace {
        inner: width,
        state: width / STATE_HEADS,
    };
    let rotated = size.head_size / 2;
    let mut counts = size.counts_with_experts();
    counts.extend(space.counts());
    counts.extend([
        ("expert_shared_feed_forward_length", size.expert_width),
        ("rope.dimension_count", rotated),
        ("full_attention_interval", 2),
    ]);
    // The rotated pairs are shared out between time, height and width.
    let pairs = rotated / 2;
    let third = pairs / 3;
    let sections = count_list(&[pairs - 2 * third, third, third, 0]);

    let mut common = size.norms(&["attn_norm.weight", "post_attention_norm.weight"]);
    common.extend(size.routed_experts(Gate::Fused));
    common.extend(size.shared_expert());
    common.push(part("ffn_gate_inp_shexp.weight", [width]));

    let mut attending = common.clone();
    attending.extend(without(size.attention(), "attn_q.weight"));
    // Each query comes with a gate for its head's output.
    attending.push(part("attn_q.weight", [width, 2 * width]));
    attending.extend(size.head_norms());

    let mut recurrent = common;
    recurrent.extend(gated_delta_net(width, space));

    Blueprint {
        architecture: "qwen35moe",
        counts,
        others: vec![("rope.dimension_sections", sections)],
        layers: size.in_turn(&[recurrent, attending]),
        ..Blueprint::default()
    }
}

fn gated_delta_net(width: u64, space: StateSpace) -> Vec<Part> {
    vec![
        part("attn_qkv.weight", [width, space.channels()]),
        part("attn_gate.weight", [width, space.inner]),
        part("ssm_conv1d.weight", [KERNEL, space.channels()]),
        part("ssm_dt.bias", [STATE_HEADS]),
        part("ssm_a", [STATE_HEADS]),
        part("ssm_alpha.weight", [width, STATE_HEADS]),
        part("ssm_beta.weight", [width, STATE_HEADS]),
        part("ssm_norm.weight", [space.state]),
        part("ssm_out.weight", [space.inner, width]),
    ]
}

pub fn nemotron_h_moe(size: Dimensions) -> Blueprint {
    let space = StateSpace {
        inner: 2 * size.width,
        state: size.head_size / 2,
    };
    let mut counts = size.counts_with_experts();
    counts.extend(space.counts());
    counts.push(("expert_shared_feed_forward_length", size.expert_width));

    let mut experts = size.routed_experts(Gate::None);
    experts.extend(without(size.shared_expert(), "ffn_gate_shexp.weight"));
    experts.push(part("exp_probs_b.bias", [EXPERTS]));
    let mamba = mamba_2(size.width, space);
    let mut layers = size.in_turn(&[mamba, experts.clone(), size.attention(), experts]);
    for layer in &mut layers {
        layer.extend(size.norms(&["attn_norm.weight"]));
    }
    // llama.cpp tells a layer's kind by which of these two is not 0.
    let hidden_units = size.in_turn(&[0, size.expert_width]);
    let kv_heads = size.in_turn(&[0, 0, size.kv_heads, 0]);

    Blueprint {
        architecture: "nemotron_h_moe",
        scales: vec![("attention.layer_norm_epsilon", 1e-5)],
        counts,
        others: vec![
            ("feed_forward_length", count_list(&hidden_units)),
            ("attention.head_count_kv", count_list(&kv_heads)),
        ],
        layers,
        ..Blueprint::default()
    }
}

fn mamba_2(width: u64, space: StateSpace) -> Vec<Part> {
    // A gate, the convolution's input, and each head's time step.
    let projected = space.inner + space.channels() + STATE_HEADS;
    vec![
        part("ssm_in.weight", [width, projected]),
        part("ssm_conv1d.weight", [KERNEL, space.channels()]),
        part("ssm_conv1d.bias", [space.channels()]),
        part("ssm_dt.bias", [STATE_HEADS]),
        part("ssm_a", [1, STATE_HEADS]),
        part("ssm_d", [1, STATE_HEADS]),
        part(
            "ssm_norm.weight",
            [space.inner / STATE_GROUPS, STATE_GROUPS],
        ),
        part("ssm_out.weight", [space.inner, width]),
    ]
}

pub fn lfm2(size: Dimensions) -> Blueprint {
    const SHORT_KERNEL: u64 = 3;
    let width = size.width;
    let mut counts = size.counts();
    counts.push(("shortconv.l_cache", SHORT_KERNEL));
    let kv_heads = size.in_turn(&[0, size.kv_heads]);

    let mut common = size.norms(&["attn_norm.weight", "ffn_norm.weight"]);
    common.extend(size.feed_forward());

    let mut attending = common.clone();
    attending.extend(size.attention());
    attending.extend(size.head_norms());

    let mut convolving = common;
    convolving.extend([
        part("shortconv.in_proj.weight", [width, 3 * width]),
        part("shortconv.conv.weight", [SHORT_KERNEL, width]),
        part("shortconv.out_proj.weight", [width, width]),
    ]);

    Blueprint {
        architecture: "lfm2",
        counts,
        others: vec![("attention.head_count_kv", count_list(&kv_heads))],
        output_norm: "token_embd_norm.weight",
        layers: size.in_turn(&[convolving, attending]),
        ..Blueprint::default()
    }
}
