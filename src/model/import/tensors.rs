//! Which safetensors tensor becomes which GGUF tensor, and the copying, a few rows at a time.

use super::config::Config;
use super::unsupported;
use crate::ggml::TensorType;
use crate::model::gguf::{Tensor, Writer};
use anyhow::{Context, Result, bail, ensure};
use half::f16;
use half::slice::HalfFloatSliceExt;
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const VALUES_AT_ONCE: u64 = 1 << 20;

#[derive(Clone)]
struct Source {
    file: Rc<File>,
    offset: u64,
    dtype: Dtype,
    shape: Vec<u64>,
}

#[derive(Clone, Copy)]
enum Layout {
    Same,
    /// Within each head, GGUF interleaves the two halves that RoPE pairs.
    Heads(u64),
    /// The first (0) or second (1) half of each expert's rows.
    ExpertHalf(u64),
}

pub struct Transfer {
    pub target: Tensor,
    source: Source,
    kind: TensorType,
    layout: Layout,
}

fn read_sources(path: &Path, sources: &mut BTreeMap<String, Source>) -> Result<()> {
    let file = Rc::new(File::open(path)?);
    let damaged = || {
        format!(
            "{} is truncated or damaged; download it again",
            path.display()
        )
    };
    let (header_bytes, header) =
        SafeTensors::read_metadata(&crate::sys::map(&file).with_context(damaged)?)
            .with_context(damaged)?;
    for (name, info) in header.tensors() {
        let offset = (8 + header_bytes + info.data_offsets.0) as u64;
        let source = Source {
            file: file.clone(),
            offset,
            dtype: info.dtype,
            shape: info.shape.iter().map(|&length| length as u64).collect(),
        };
        ensure!(
            sources.insert(name.clone(), source).is_none(),
            "two safetensors files hold {name}; keep one copy of the model in the folder"
        );
    }
    Ok(())
}

pub fn plan(config: &Config, files: &[PathBuf]) -> Result<Vec<Transfer>> {
    let mut sources = BTreeMap::new();
    for file in files {
        read_sources(file, &mut sources)?;
    }
    let [width, hidden, vocabulary, head] = [
        config.hidden_size,
        config.intermediate_size,
        config.vocab_size,
        config.head_size(),
    ]
    .map(u64::from);
    let (queries, keys) = (
        u64::from(config.num_attention_heads) * head,
        u64::from(config.kv_heads()) * head,
    );

    // Their name, ours, their shape and the layout.
    let mut wanted = vec![
        (
            "model.embed_tokens".to_string(),
            "token_embd".to_string(),
            vec![vocabulary, width],
            Layout::Same,
        ),
        (
            "model.norm".into(),
            "output_norm".into(),
            vec![width],
            Layout::Same,
        ),
    ];
    if !config.tie_word_embeddings {
        wanted.push((
            "lm_head".into(),
            "output".into(),
            vec![vocabulary, width],
            Layout::Same,
        ));
    }
    let mut in_each_layer = vec![
        ("input_layernorm", "attn_norm", vec![width], Layout::Same),
        (
            "self_attn.q_proj",
            "attn_q",
            vec![queries, width],
            Layout::Heads(head),
        ),
        (
            "self_attn.k_proj",
            "attn_k",
            vec![keys, width],
            Layout::Heads(head),
        ),
        (
            "self_attn.v_proj",
            "attn_v",
            vec![keys, width],
            Layout::Same,
        ),
        (
            "self_attn.o_proj",
            "attn_output",
            vec![width, queries],
            Layout::Same,
        ),
        (
            "post_attention_layernorm",
            "ffn_norm",
            vec![width],
            Layout::Same,
        ),
    ];
    if config.is_granite_moe {
        let experts = u64::from(config.experts()?);
        in_each_layer.extend([
            (
                "block_sparse_moe.router.layer",
                "ffn_gate_inp",
                vec![experts, width],
                Layout::Same,
            ),
            (
                "block_sparse_moe.input_linear",
                "ffn_gate_exps",
                vec![experts, 2 * hidden, width],
                Layout::ExpertHalf(0),
            ),
            (
                "block_sparse_moe.input_linear",
                "ffn_up_exps",
                vec![experts, 2 * hidden, width],
                Layout::ExpertHalf(1),
            ),
            (
                "block_sparse_moe.output_linear",
                "ffn_down_exps",
                vec![experts, width, hidden],
                Layout::Same,
            ),
        ]);
    } else {
        in_each_layer.extend([
            (
                "mlp.gate_proj",
                "ffn_gate",
                vec![hidden, width],
                Layout::Same,
            ),
            ("mlp.up_proj", "ffn_up", vec![hidden, width], Layout::Same),
            (
                "mlp.down_proj",
                "ffn_down",
                vec![width, hidden],
                Layout::Same,
            ),
        ]);
    }
    for layer in 0..config.num_hidden_layers {
        let in_layer = in_each_layer.iter().cloned();
        wanted.extend(in_layer.map(|(theirs, ours, shape, layout)| {
            (
                format!("model.layers.{layer}.{theirs}"),
                format!("blk.{layer}.{ours}"),
                shape,
                layout,
            )
        }));
    }

    let (mut transfers, mut unused) = (
        Vec::new(),
        sources
            .keys()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>(),
    );
    for (theirs, ours, shape, layout) in wanted {
        for (part, shape) in [("weight", &shape[..]), ("bias", &shape[..1])] {
            let name = format!("{theirs}.{part}");
            let Some(source) = sources.get(&name) else {
                ensure!(
                    part == "bias",
                    "tensor {name} is missing; check that every safetensors file is there"
                );
                continue;
            };
            ensure!(
                source.shape == shape && !shape.contains(&0),
                "tensor {name} has shape {:?}, but config.json implies {shape:?}",
                source.shape
            );
            transfers.push(Transfer::new(
                source.clone(),
                format!("{ours}.{part}"),
                layout,
            )?);
            unused.remove(&name);
        }
    }
    if let Some(name) = unused
        .iter()
        .find(|name| *name != "lm_head.weight" && !name.ends_with("rotary_emb.inv_freq"))
    {
        bail!(unsupported(format!("the tensor {name}")));
    }
    Ok(transfers)
}

impl Transfer {
    fn new(source: Source, name: String, layout: Layout) -> Result<Self> {
        let kind = match source.dtype {
            Dtype::F32 => TensorType::F32,
            Dtype::F16 => TensorType::F16,
            Dtype::BF16 => TensorType::BF16,
            other => bail!(unsupported(format!("weights of type {other}"))),
        };
        let mut shape: Vec<u64> = source.shape.iter().rev().copied().collect();
        if let (Layout::ExpertHalf(_), Some(rows)) = (layout, shape.get_mut(1)) {
            *rows /= 2;
        }
        let stays_f32 = shape.len() == 1 || name.contains("ffn_gate_inp");
        let target = Tensor::planned(
            name,
            shape,
            if stays_f32 {
                TensorType::F32
            } else {
                TensorType::F16
            },
        )?;
        Ok(Self {
            target,
            source,
            kind,
            layout,
        })
    }

    pub fn run(&self, writer: &Writer) -> Result<()> {
        let (shape, values) = (&self.target.shape, self.target.values());
        let row = if shape.len() == 1 { 1 } else { shape[0] };
        let piece = match self.layout {
            Layout::Same => VALUES_AT_ONCE,
            Layout::Heads(size) => size * row,
            Layout::ExpertHalf(_) => values / shape[shape.len() - 1],
        };
        let (source_width, target_width) = (
            self.source.dtype.bitsize() as u64 / 8,
            self.target.bytes / values,
        );
        for start in (0..values).step_by(piece as usize) {
            let from = if let Layout::ExpertHalf(half) = self.layout {
                2 * start + half * piece
            } else {
                start
            };
            let mut bytes = vec![0; (piece.min(values - start) * source_width) as usize];
            self.source
                .file
                .read_exact_at(&mut bytes, self.source.offset + from * source_width)?;
            let mut floats = self.kind.decode(&bytes)?;
            if let Layout::Heads(_) = self.layout {
                let (first, second) = floats.split_at(floats.len() / 2);
                floats = first
                    .chunks(row as usize)
                    .zip(second.chunks(row as usize))
                    .flat_map(|(a, b)| a.iter().chain(b))
                    .copied()
                    .collect();
            }
            let largest = if target_width == 2 {
                f16::MAX.to_f32()
            } else {
                f32::MAX
            };
            let fits = floats
                .iter()
                .fold(true, |fits, value| fits & (value.abs() <= largest));
            ensure!(
                fits,
                "{} holds values that f16 cannot; convert the model to bf16 with llama.cpp's convert_hf_to_gguf.py",
                self.target.name
            );
            if target_width == 2 {
                let mut halves = vec![f16::ZERO; floats.len()];
                halves.convert_from_f32_slice(&floats);
                writer.write(&self.target.name, start * 2, bytemuck::cast_slice(&halves))?;
            } else {
                writer.write(&self.target.name, start * 4, bytemuck::cast_slice(&floats))?;
            }
        }
        Ok(())
    }
}
