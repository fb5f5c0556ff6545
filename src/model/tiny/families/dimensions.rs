//! The few sizes that the released families' shapes follow from, and the pieces that they share.

use super::{Part, part};
use crate::model::gguf::{Kind, Value};
use crate::model::tiny::Tiny;

/// How many routed experts a layer has, and how many of them a token goes through.
pub const EXPERTS: u64 = 4;
const EXPERTS_USED: u64 = 2;
/// The tokens in a sliding window. Even a short prompt outgrows it.
pub const WINDOW: u64 = 32;

#[derive(Clone, Copy)]
pub struct Dimensions {
    pub layers: usize,
    /// The length of an embedding, and the hidden units of a dense feed-forward network.
    pub width: u64,
    pub head_size: u64,
    pub heads: u64,
    pub kv_heads: u64,
    /// The hidden units of an expert.
    pub expert_width: u64,
}

impl Dimensions {
    pub fn of(tiny: &Tiny) -> Self {
        let heads = tiny.width / tiny.head_size;
        Self {
            layers: tiny.layers as usize,
            width: tiny.width,
            head_size: tiny.head_size,
            heads,
            kv_heads: if heads.is_multiple_of(2) {
                heads / 2
            } else {
                heads
            },
            expert_width: tiny.width / 2,
        }
    }

    /// One item for each layer, going round and round `pattern`.
    pub fn in_turn<T: Clone>(self, pattern: &[T]) -> Vec<T> {
        pattern.iter().cycle().take(self.layers).cloned().collect()
    }

    /// The metadata of attention and of a dense feed-forward network.
    pub fn counts(self) -> Vec<(&'static str, u64)> {
        vec![
            ("feed_forward_length", self.width),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
        ]
    }

    /// As [`Self::counts`], with the metadata of routed experts.
    pub fn counts_with_experts(self) -> Vec<(&'static str, u64)> {
        let mut counts = self.counts();
        counts.extend([
            ("expert_count", EXPERTS),
            ("expert_used_count", EXPERTS_USED),
            ("expert_feed_forward_length", self.expert_width),
        ]);
        counts
    }

    /// Norms of a whole embedding.
    pub fn norms(self, names: &[&'static str]) -> Vec<Part> {
        names.iter().map(|name| part(name, [self.width])).collect()
    }

    pub fn attention(self) -> Vec<Part> {
        let queries = self.heads * self.head_size;
        let keys = self.kv_heads * self.head_size;
        vec![
            part("attn_q.weight", [self.width, queries]),
            part("attn_k.weight", [self.width, keys]),
            part("attn_v.weight", [self.width, keys]),
            part("attn_output.weight", [queries, self.width]),
        ]
    }

    /// The norms of each head's query and key.
    pub fn head_norms(self) -> Vec<Part> {
        vec![
            part("attn_q_norm.weight", [self.head_size]),
            part("attn_k_norm.weight", [self.head_size]),
        ]
    }

    pub fn feed_forward(self) -> Vec<Part> {
        let names = ["ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"];
        Vec::from(names.map(|name| part(name, [self.width, self.width])))
    }

    /// The router and its experts.
    pub fn routed_experts(self, gate: Gate) -> Vec<Part> {
        let inwards = |name, units| part(name, [self.width, units, EXPERTS]);
        let units = self.expert_width;
        let mut parts = match gate {
            Gate::Fused => vec![inwards("ffn_gate_up_exps.weight", 2 * units)],
            Gate::Separate => vec![
                inwards("ffn_gate_exps.weight", units),
                inwards("ffn_up_exps.weight", units),
            ],
            Gate::None => vec![inwards("ffn_up_exps.weight", units)],
        };
        parts.push(part("ffn_down_exps.weight", [units, self.width, EXPERTS]));
        parts.push(part("ffn_gate_inp.weight", [self.width, EXPERTS]));
        parts
    }

    /// The expert that every token goes through.
    pub fn shared_expert(self) -> Vec<Part> {
        vec![
            part("ffn_gate_shexp.weight", [self.width, self.expert_width]),
            part("ffn_up_shexp.weight", [self.width, self.expert_width]),
            part("ffn_down_shexp.weight", [self.expert_width, self.width]),
        ]
    }
}

/// Where routed experts keep their gates.
#[derive(Clone, Copy)]
pub enum Gate {
    Separate,
    /// In one tensor with the up projections.
    Fused,
    None,
}

pub fn without(mut parts: Vec<Part>, name: &str) -> Vec<Part> {
    parts.retain(|part| part.name != name);
    parts
}

/// An array of whole numbers in the metadata.
pub fn count_list(counts: &[u64]) -> Value {
    let items = counts.iter().map(|&count| Value::from(count as i32));
    Value::Array(Kind::I32, items.collect())
}
