//! Tiny models with random weights, for `selftest` and for tests. llama.cpp runs them as any other.

use super::gguf::{Kind, Metadata, Tensor, Value, Writer};
use crate::ggml::TensorType;
use anyhow::Result;
use rand::Rng;
use std::path::{Path, PathBuf};

const SPECIAL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const TEMPLATE: &str = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}\
{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    not(feature = "internals"),
    allow(dead_code, reason = "only tests use the other families")
)]
pub enum Family {
    Dense,
    /// A dense first layer, then routed and shared experts.
    Experts,
    /// Every other layer has a sliding window of 32 tokens.
    Window,
    Recurrent,
    /// Eight routed experts for each token in every layer, and no other.
    Granite,
}

#[derive(Clone, Debug)]
pub struct Tiny {
    pub family: Family,
    pub seed: u64,
    pub layers: u32,
    pub width: u64,
    pub head_size: u64,
    /// Tokens beyond the bytes and markers, at most 1,378.
    pub merges: usize,
    pub shards: u16,
    /// For matrices, and for the down projections among them.
    pub types: [TensorType; 2],
}

impl Default for Tiny {
    fn default() -> Self {
        Self {
            family: Family::Dense,
            seed: 1,
            layers: 2,
            width: 128,
            head_size: 64,
            merges: 1378,
            shards: 1,
            types: [TensorType::F16; 2],
        }
    }
}

impl Tiny {
    /// Writes `NAME.gguf`, or its shards, and returns the file to load.
    pub fn write(&self, folder: &Path, name: &str) -> Result<PathBuf> {
        let (metadata, shapes) = self.describe();
        let tensors = shapes
            .into_iter()
            .map(|(name, shape)| {
                let is_matrix = shape.len() > 1
                    && !["gate_inp", "ssm_conv1d", "ssm_a", "ssm_dt"]
                        .iter()
                        .any(|part| name.contains(part));
                let kind = if is_matrix {
                    self.types[usize::from(name.contains("down"))]
                } else {
                    TensorType::F32
                };
                Tensor::planned(name, shape, kind)
            })
            .collect::<Result<Vec<_>>>()?;
        let mut paths = Vec::new();
        for (shard, part) in
            (0..self.shards).zip(tensors.chunks(tensors.len().div_ceil(self.shards.into())))
        {
            let mut metadata = if shard == 0 {
                metadata.clone()
            } else {
                Metadata::default()
            };
            let mut path = folder.join(format!("{name}.gguf"));
            if self.shards > 1 {
                path = folder.join(format!(
                    "{name}-{:05}-of-{:05}.gguf",
                    shard + 1,
                    self.shards
                ));
                metadata.set("split.no", shard);
                metadata.set("split.count", self.shards);
                metadata.set("split.tensors.count", tensors.len() as i32);
            }
            let writer = Writer::start(&std::fs::File::create(&path)?, &metadata, part.to_vec())?;
            for tensor in part {
                let mut rng = crate::seeded::stream(self.seed, &tensor.name);
                let reach = if tensor.name.starts_with("output.") {
                    4.0
                } else {
                    1.7
                } / (tensor.shape[0] as f32).sqrt();
                let centre = if tensor.name.contains("norm") {
                    1.0
                } else if tensor.name.ends_with("ssm_a") {
                    -1.0
                } else {
                    0.0
                };
                let values: Vec<f32> = (0..tensor.values())
                    .map(|_| centre + rng.random_range(-reach..reach))
                    .collect();
                writer.write(
                    &tensor.name,
                    0,
                    &tensor.kind().unwrap_or(TensorType::F32).encode(&values)?,
                )?;
            }
            paths.push(path);
        }
        Ok(paths.swap_remove(0))
    }

    fn describe(&self) -> (Metadata, Vec<(String, Vec<u64>)>) {
        let architecture =
            ["llama", "deepseek", "gemma2", "mamba", "granitemoe"][self.family as usize];
        let (width, heads, experts) = (self.width, self.width / self.head_size, 8);
        let (mut metadata, vocabulary) = self.tokenizer();
        metadata.set("general.architecture", architecture);
        metadata.set(
            format!("{architecture}.attention.layer_norm_rms_epsilon"),
            1e-5f32,
        );
        if self.family == Family::Granite {
            metadata.set("granitemoe.logit_scale", 1f32);
            metadata.set("granitemoe.residual_scale", 0.5f32);
        }
        let mut counts = vec![
            ("block_count", self.layers.into()),
            ("context_length", 8192),
            ("embedding_length", width),
        ];
        if self.family != Family::Recurrent {
            counts.extend([
                ("feed_forward_length", 2 * width),
                ("attention.head_count", heads),
                ("attention.head_count_kv", heads),
            ]);
        }
        counts.extend(match self.family {
            Family::Dense => vec![],
            Family::Granite => vec![("expert_count", experts), ("expert_used_count", experts)],
            Family::Experts => vec![
                ("expert_count", experts),
                ("expert_used_count", 2),
                ("expert_shared_count", 1),
                ("expert_feed_forward_length", width),
                ("leading_dense_block_count", 1),
            ],
            Family::Window => vec![("attention.sliding_window", 32)],
            Family::Recurrent => vec![
                ("ssm.conv_kernel", 4),
                ("ssm.inner_size", 2 * width),
                ("ssm.state_size", 16),
                ("ssm.time_step_rank", 8),
            ],
        });
        counts
            .into_iter()
            .for_each(|(key, count)| metadata.set(format!("{architecture}.{key}"), count as u32));

        let mut shapes = vec![
            ("token_embd.weight".to_string(), vec![width, vocabulary]),
            ("output_norm.weight".into(), vec![width]),
        ];
        shapes.extend(
            (self.family != Family::Window)
                .then(|| ("output.weight".into(), vec![width, vocabulary])),
        );
        for layer in 0..self.layers {
            let mut add = |names: &[&str], shape: &[u64]| {
                shapes.extend(names.iter().map(|name| {
                    (
                        format!(
                            "blk.{layer}.{name}{}",
                            if name.contains('.') || ["ssm_a", "ssm_d"].contains(name) {
                                ""
                            } else {
                                ".weight"
                            }
                        ),
                        shape.to_vec(),
                    )
                }));
            };
            add(&["attn_norm"], &[width]);
            if self.family == Family::Recurrent {
                add(&["ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"], &[2 * width]);
                let matrices = [
                    ("ssm_in", [width, 4 * width]),
                    ("ssm_conv1d", [4, 2 * width]),
                    ("ssm_x", [2 * width, 40]),
                    ("ssm_dt", [8, 2 * width]),
                    ("ssm_a", [16, 2 * width]),
                    ("ssm_out", [2 * width, width]),
                ];
                matrices
                    .iter()
                    .for_each(|(name, shape)| add(&[name], shape));
                continue;
            }
            add(
                &["attn_q", "attn_k", "attn_v", "attn_output"],
                &[width, width],
            );
            add(
                if self.family == Family::Window {
                    &["ffn_norm", "post_attention_norm", "post_ffw_norm"]
                } else {
                    &["ffn_norm"]
                },
                &[width],
            );
            if self.family == Family::Experts && layer > 0 {
                add(&["ffn_gate_inp"], &[width, experts]);
                add(
                    &["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
                    &[width, width, experts],
                );
                add(
                    &["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"],
                    &[width, width],
                );
            } else if self.family == Family::Granite {
                add(&["ffn_gate_inp"], &[width, experts]);
                add(
                    &["ffn_gate_exps", "ffn_up_exps"],
                    &[width, 2 * width, experts],
                );
                add(&["ffn_down_exps"], &[2 * width, width, experts]);
            } else {
                add(&["ffn_gate", "ffn_up"], &[width, 2 * width]);
                add(&["ffn_down"], &[2 * width, width]);
            }
        }
        (metadata, shapes)
    }

    /// Byte-level BPE whose merges are pairs of letters.
    fn tokenizer(&self) -> (Metadata, u64) {
        let mut unprintable = '\u{100}'..;
        let bytes = (0..=255u8).filter_map(|byte| {
            if matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..) {
                Some(char::from(byte))
            } else {
                unprintable.next()
            }
        });
        let firsts = ['Ġ'].into_iter().chain('a'..='z').chain('A'..='Z');
        let pairs: Vec<(char, char)> = firsts
            .flat_map(|first| ('a'..='z').map(move |second| (first, second)))
            .take(self.merges)
            .collect();
        let tokens: Vec<String> = SPECIAL
            .map(String::from)
            .into_iter()
            .chain(bytes.map(String::from))
            .chain(pairs.iter().map(|(a, b)| format!("{a}{b}")))
            .collect();
        let mut metadata = Metadata::default();
        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set("tokenizer.ggml.pre", "gpt-2");
        metadata.set("tokenizer.ggml.tokens", Value::texts(&tokens));
        metadata.set(
            "tokenizer.ggml.token_type",
            Value::Array(
                Kind::I32,
                (0..tokens.len())
                    .map(|token| if token < SPECIAL.len() { 3 } else { 1 }.into())
                    .collect(),
            ),
        );
        metadata.set(
            "tokenizer.ggml.merges",
            Value::texts(pairs.iter().map(|(a, b)| format!("{a} {b}"))),
        );
        metadata.set("tokenizer.ggml.bos_token_id", 0u32);
        metadata.set("tokenizer.ggml.eos_token_id", 2u32);
        metadata.set("tokenizer.ggml.add_bos_token", true);
        metadata.set("tokenizer.chat_template", TEMPLATE);
        (metadata, tokens.len() as u64)
    }
}
