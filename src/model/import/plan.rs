//! Matches the tensors in a model's files with its architecture's table.

use super::architectures::{
    EMBEDDINGS, EXPERT_COUNT, Length, OUTPUT, OUTPUT_NORM, Rows, TensorRule,
};
use super::config::Checkpoint;
use super::options::MatrixType;
use super::stored::{self, StoredTensor};
use super::transfer::{Layout, Transfer};
use super::unsupported;
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The transfers that make the GGUF's tensors, in the order of its table. It is an error if the
/// files lack a tensor, or hold one that the architecture has no place for.
pub fn transfers(
    checkpoint: &Checkpoint,
    files: &[PathBuf],
    matrix_type: MatrixType,
) -> Result<Vec<Transfer>> {
    let mut planner = Planner {
        checkpoint,
        matrix_type,
        stored: stored::index(files)?,
        used: BTreeSet::new(),
        transfers: Vec::new(),
    };
    planner.apply(&EMBEDDINGS, None)?;
    planner.apply(&OUTPUT_NORM, None)?;
    if checkpoint.config.tie_word_embeddings {
        planner.drop_copy_of_embeddings()?;
    } else {
        planner.apply(&OUTPUT, None)?;
    }
    for layer in 0..checkpoint.config.num_hidden_layers {
        for &group in checkpoint.architecture.layer_tensors {
            for rule in group {
                planner.apply(rule, Some(layer))?;
            }
        }
    }
    planner.check_all_used()?;
    Ok(planner.transfers)
}

struct Planner<'a> {
    checkpoint: &'a Checkpoint<'a>,
    matrix_type: MatrixType,
    stored: BTreeMap<String, StoredTensor>,
    /// The names of the stored tensors that some transfer reads.
    used: BTreeSet<String>,
    transfers: Vec<Transfer>,
}

impl Planner<'_> {
    /// Plans a rule's weight, and its bias if the files hold one that llama.cpp has a place for.
    /// Any other bias is left over, and so refused.
    fn apply(&mut self, rule: &TensorRule, layer: Option<u32>) -> Result<()> {
        let mut source = rule.source.to_string();
        let mut target = rule.target.to_string();
        if let Some(layer) = layer {
            source = format!("model.layers.{layer}.{source}");
            target = format!("blk.{layer}.{target}");
        }
        let lengths = rule.shape.iter().map(|&length| self.length(length));
        let shape = lengths.collect::<Result<Vec<u64>>>()?;
        let layout = self.layout(rule.rows);

        let weight = format!("{source}.weight");
        let weights = match layout {
            Layout::StackedExperts => self.take_each_expert(&weight, &shape)?,
            _ => vec![self.take(weight, &shape)?],
        };
        self.add(weights, format!("{target}.weight"), layout)?;

        let bias = format!("{source}.bias");
        if self.checkpoint.architecture.takes_bias(rule) && self.stored.contains_key(&bias) {
            let rows = shape[0];
            let stored = self.take(bias, &[rows])?;
            self.add(vec![stored], format!("{target}.bias"), layout)?;
        }
        Ok(())
    }

    /// Some files hold tied embeddings a second time, as the output matrix. If the two differ,
    /// transformers 4 uses the embeddings and transformers 5 the matrix.
    fn drop_copy_of_embeddings(&mut self) -> Result<()> {
        let name = format!("{}.weight", OUTPUT.source);
        let Some(output) = self.stored.remove(&name) else {
            return Ok(());
        };
        let embeddings = &self.stored[&format!("{}.weight", EMBEDDINGS.source)];
        ensure!(
            output.equals(embeddings)?,
            "config.json ties {name} to the embeddings, but they differ; \
             set tie_word_embeddings to false if the model was trained with both"
        );
        Ok(())
    }

    fn add(&mut self, sources: Vec<StoredTensor>, target: String, layout: Layout) -> Result<()> {
        let transfer = Transfer::new(sources, target, layout, self.matrix_type)?;
        self.transfers.push(transfer);
        Ok(())
    }

    /// The stored tensor of this name, which must have this shape.
    fn take(&mut self, name: String, shape: &[u64]) -> Result<StoredTensor> {
        let Some(stored) = self.stored.get(&name) else {
            bail!(
                "tensor {name} is missing; check that every safetensors file is there, \
                 or try --converter"
            );
        };
        ensure!(
            stored.shape == shape && !shape.contains(&0),
            "tensor {name} has shape {:?}, but config.json implies {shape:?}",
            stored.shape
        );
        self.used.insert(name);
        Ok(stored.clone())
    }

    /// The tensors that `pattern` names, in the order of the experts' numbers.
    fn take_each_expert(&mut self, pattern: &str, shape: &[u64]) -> Result<Vec<StoredTensor>> {
        let mut tensors = Vec::new();
        for expert in 0..self.checkpoint.config.count(EXPERT_COUNT)? {
            let name = pattern.replace('*', &expert.to_string());
            tensors.push(self.take(name, shape)?);
        }
        Ok(tensors)
    }

    fn length(&self, length: Length) -> Result<u64> {
        let config = &self.checkpoint.config;
        let head_size = u64::from(config.head_size());
        Ok(match length {
            Length::Width => config.hidden_size.into(),
            Length::Vocabulary => config.vocab_size.into(),
            Length::FeedForward => config.intermediate_size.into(),
            Length::GateAndUp => 2 * u64::from(config.intermediate_size),
            Length::Head => head_size,
            Length::Queries => u64::from(config.num_attention_heads) * head_size,
            Length::Keys => u64::from(config.kv_heads()) * head_size,
            Length::Setting(key) => config.count(key)?.into(),
        })
    }

    fn layout(&self, rows: Rows) -> Layout {
        match rows {
            Rows::RotatedHeads if self.checkpoint.architecture.permutes_q_and_k => {
                let head_size = self.checkpoint.config.head_size().into();
                Layout::InterleavedHeads { head_size }
            }
            Rows::All | Rows::RotatedHeads => Layout::Same,
            Rows::FirstHalves => Layout::HalfOfEachExpert { half: 0 },
            Rows::SecondHalves => Layout::HalfOfEachExpert { half: 1 },
            Rows::OfEachExpert => Layout::StackedExperts,
        }
    }

    /// A tensor that is left over would be a part of the model that the GGUF silently lacks.
    fn check_all_used(&self) -> Result<()> {
        for name in self.stored.keys() {
            ensure!(
                self.used.contains(name) || is_redundant(name),
                unsupported(format!("the tensor {name}"))
            );
        }
        Ok(())
    }
}

/// Some files hold RoPE's frequencies, which follow from the config.
fn is_redundant(name: &str) -> bool {
    name.ends_with("rotary_emb.inv_freq")
}
