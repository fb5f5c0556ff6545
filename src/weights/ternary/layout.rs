//! The source's experts, and the tensors, size and memory of a conversion.

use super::{Options, Selection};
use crate::ggml::TensorType;
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::wording::{count, size};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The program, two vocabularies, and the buffers of one chunk.
const BASE_BYTES: u64 = 220 << 20;

pub struct Layout<'a> {
    pub source: &'a ModelFile,
    pub kind: TensorType,
    rest: Option<TensorType>,
    /// Each MoE layer's projections, the down projection last.
    pub layers: BTreeMap<usize, Vec<&'a Tensor>>,
    files: Vec<File>,
    shard_of: HashMap<&'a str, usize>,
}

impl<'a> Layout<'a> {
    pub fn of(source: &'a ModelFile, options: &Options) -> Result<Self> {
        let (kind, mut layers) = (options.kind()?.0, BTreeMap::<_, Vec<_>>::new());
        for tensor in source.tensors() {
            ensure!(
                tensor.kind().is_some(),
                "tensor {} has a type that this build does not know; convert from a stock GGUF",
                tensor.name
            );
            if let Some(layer) = tensor.layer().filter(|_| tensor.is_routed_experts()) {
                ensure!(
                    kind.bytes(tensor.shape[0]).is_some(),
                    "the rows of {} hold {} weights, which are not whole {kind} blocks of {}; {}",
                    tensor.name,
                    tensor.shape[0],
                    kind.block(),
                    if tensor.shape[0].is_multiple_of(64) {
                        "use --type q2_0"
                    } else {
                        "no ternary type fits this model"
                    }
                );
                layers.entry(layer).or_default().push(tensor);
            }
        }
        layers
            .values_mut()
            .for_each(|tensors| tensors.sort_by_key(|tensor| tensor.name.contains("ffn_down")));
        let run = source.layers_run().unwrap_or(0);
        layers.retain(|layer, tensors| {
            *layer < run && tensors.len() > 1 && tensors.iter().all(|tensor| tensor.values() > 0)
        });
        ensure!(
            !layers.is_empty(),
            "{} is a dense model: it has no routed experts to convert; use quant= on it, or a mixture-of-experts model",
            source.name()
        );
        let shard_of = source
            .shards
            .iter()
            .enumerate()
            .flat_map(|(index, shard)| {
                shard
                    .tensors
                    .iter()
                    .map(move |tensor| (tensor.name.as_str(), index))
            })
            .collect();
        Ok(Self {
            source,
            kind,
            rest: options.rest_kind()?,
            layers,
            files: source
                .shards
                .iter()
                .map(|shard| File::open(&shard.path))
                .collect::<Result<_, _>>()?,
            shard_of,
        })
    }

    pub fn experts_used(&self) -> usize {
        self.source
            .count("expert_used_count")
            .unwrap_or(1)
            .clamp(1, 1024) as usize
    }

    pub fn read(&self, tensor: &Tensor, at: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.files[self.shard_of[tensor.name.as_str()]]
            .read_exact_at(&mut bytes, tensor.offset + at)
            .with_context(|| format!("cannot read tensor {}", tensor.name))?;
        Ok(bytes)
    }

    pub fn decoded(&self, tensor: &Tensor, at: u64, length: u64) -> Result<Vec<f32>> {
        let values = tensor
            .kind()
            .context("unknown type")?
            .decode(&self.read(tensor, at, length)?)?;
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "{} holds weights that are not finite; download or convert the source again",
            tensor.name
        );
        Ok(values)
    }

    pub fn expert(&self, tensor: &Tensor, expert: u64) -> Result<Vec<f32>> {
        let length = tensor.bytes / tensor.shape[2];
        self.decoded(tensor, expert * length, length)
    }

    /// The type that a tensor should change to. Routers, norms and other small or delicate tensors never change.
    fn wanted(&self, tensor: &Tensor, chosen: &[usize]) -> Option<TensorType> {
        let is_matrix = tensor.shape.len() > 1
            && crate::pattern!(
                r"(^token_embd|^output|\.attn_[a-z_]+|\.ffn_(gate|up|down|gate_up)(_exps|_shexp)?)\.weight$"
            )
            .is_match(&tensor.name)
            && !tensor.name.contains("norm");
        if tensor.is_routed_experts() && tensor.layer().is_some_and(|layer| chosen.contains(&layer))
        {
            Some(self.kind)
        } else {
            self.rest.filter(|rest| {
                is_matrix && tensor.kind().is_some_and(|kind| kind.bits() > rest.bits())
            })
        }
    }

    /// A tensor as the output holds it.
    pub fn planned(&self, tensor: &Tensor, chosen: &[usize]) -> Tensor {
        self.wanted(tensor, chosen)
            .and_then(|kind| Tensor::planned(&tensor.name, tensor.shape.clone(), kind).ok())
            .unwrap_or(tensor.clone())
    }

    /// A warning, if `--rest` cannot apply to some matrices.
    pub fn unfit_for_rest(&self, chosen: &[usize]) -> Option<String> {
        let is_unfit = |tensor: &&Tensor| {
            self.wanted(tensor, chosen)
                .is_some_and(|kind| kind.bytes(tensor.shape[0]).is_none())
        };
        let (rest, unfit) = (self.rest?, self.source.tensors().filter(is_unfit).count());
        (unfit > 0).then(|| format!("{} kept the source's type, since the rows are not whole {rest} blocks; a type with smaller blocks, such as q8_0, may fit", count(unfit, "tensor")))
    }

    /// The header and padding included.
    pub fn output_bytes(&self, chosen: &[usize]) -> u64 {
        let headers: u64 = self
            .source
            .shards
            .iter()
            .filter_map(|shard| shard.tensors.iter().map(|tensor| tensor.offset).min())
            .sum();
        headers.max(self.source.vocabulary().len() as u64 * 40)
            + 1024
            + self
                .source
                .tensors()
                .map(|tensor| self.planned(tensor, chosen).bytes.next_multiple_of(32))
                .sum::<u64>()
    }

    /// The layers to convert, from all MoE layers in the order of preference.
    pub fn choose(&self, selection: &Selection, preferred: &[usize]) -> Result<Vec<usize>> {
        let count = match selection {
            Selection::Share(pct) => (pct / 100.0 * preferred.len() as f64).round() as usize,
            Selection::MaxSize(most) => (0..=preferred.len()).find(|&count| self.output_bytes(&preferred[..count]) <= *most).with_context(|| {
                format!("even with every expert ternary the model takes {}; raise --max-size, or add --rest q8_0 or --type tq1_0", size(self.output_bytes(preferred)))
            })?,
            Selection::Layers(layers) => {
                let stray = layers.iter().find(|layer| !self.layers.contains_key(layer));
                ensure!(stray.is_none(), "layer {} has no routed experts; choose from {preferred:?}", stray.unwrap_or(&0));
                return Ok(self.layers.keys().copied().filter(|layer| layers.contains(layer)).collect());
            }
        };
        let mut chosen = preferred[..count].to_vec();
        chosen.sort_unstable();
        Ok(chosen)
    }

    pub fn all(&self) -> Vec<usize> {
        self.layers.keys().copied().collect()
    }

    /// An upper estimate of peak resident memory.
    pub fn memory_bytes(&self, calibration_tokens: usize, threads: usize) -> u64 {
        let mut by_layer = HashMap::new();
        self.source
            .tensors()
            .for_each(|tensor| *by_layer.entry(tensor.layer()).or_insert(0) += tensor.bytes);
        let outside = by_layer.remove(&None).unwrap_or(0);
        let down = self
            .layers
            .values()
            .filter_map(|tensors| tensors.last())
            .max_by_key(|down| down.values());
        let (hidden, width) = down.map_or((0, 0), |down| (down.shape[0], down.shape[1]));
        let (chunk, used) = (super::CHUNK_TOKENS as u64, self.experts_used() as u64);
        let samples = 4 * calibration_tokens as u64 * (2 * width + 2 * used * hidden);
        let encoding = 4 * threads as u64 * (6 * width.max(hidden).pow(2) + 20 * width * hidden);
        let logits = 4 * chunk * self.source.vocabulary().len() as u64;
        let ranking = logits + 4 * chunk * self.layers.len() as u64 * width;
        let buffers = logits + 4 * chunk * 6 * used * (width + hidden);
        BASE_BYTES
            + outside
            + by_layer.into_values().max().unwrap_or(0) * 3 / 2
            + ranking.max(samples + encoding)
            + buffers
    }
}
