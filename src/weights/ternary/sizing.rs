//! Which layers a selection stands for, and how much disk and memory converting them takes.

use super::layout::Layout;
use super::{CHUNK_TOKENS, Options, Selection};
use crate::model::ModelFile;
use crate::model::gguf::DEFAULT_ALIGNMENT;
use crate::wording::size;
use anyhow::{Result, bail};
use serde::Serialize;
use std::collections::HashMap;

/// The memory for the program, two vocabularies, and the buffers of one chunk.
const BASE_BYTES: u64 = 220 << 20;
const FLOAT_BYTES: u64 = size_of::<f32>() as u64;
/// More than any model has. It bounds what a damaged header can claim.
const MOST_STATE_WIDTH: u64 = 1 << 24;

/// The square matrices that a thread is allowed for one expert: its moments, their factors and the
/// spread of errors.
const MOMENT_MATRICES: u64 = 6;
/// The copies of an expert's weights that a thread is allowed: the source's, each try at rounding,
/// the errors and the result.
const WEIGHT_COPIES: u64 = 10;
/// The results of each length that a token is allowed in each of its experts, in llama.cpp's graph
/// and copied out of it.
const RESULTS_PER_ROUTE: u64 = 6;

/// About what a token of the vocabulary takes in a header.
const HEADER_BYTES_PER_TOKEN: u64 = 40;
/// Room for the metadata that a conversion adds.
const HEADER_SLACK_BYTES: u64 = 1024;

/// What a conversion would do and take.
#[derive(Debug, Serialize)]
pub struct Needs {
    pub moe_layers: usize,
    pub ternary_layers: usize,
    pub output_bytes: u64,
    /// An upper estimate of peak resident memory.
    pub memory_bytes: u64,
    /// Where llama.cpp can run the output.
    pub devices: &'static str,
}

/// What converting `source` would take, from its header alone.
pub fn needs(source: &ModelFile, options: &Options, threads: usize) -> Result<Needs> {
    Needs::of(&Layout::of(source, options)?, options, threads)
}

impl Needs {
    /// Where a ranking will choose the layers, the first ones stand in for them.
    pub(super) fn of(layout: &Layout, options: &Options, threads: usize) -> Result<Self> {
        let chosen = layout.choose(&options.selection, &layout.moe_layers())?;
        Ok(Self {
            moe_layers: layout.layers.len(),
            ternary_layers: chosen.len(),
            output_bytes: layout.output_bytes(&chosen),
            memory_bytes: layout.memory_bytes(options.calibration_tokens as u64, threads as u64),
            devices: options.packing()?.devices,
        })
    }
}

impl Layout<'_> {
    /// The layers to convert, in ascending order. `preferred` has all MoE layers, the best first.
    pub fn choose(&self, selection: &Selection, preferred: &[usize]) -> Result<Vec<usize>> {
        let count = match selection {
            Selection::Share(pct) => (pct / 100.0 * preferred.len() as f64).round() as usize,
            Selection::MaxSize(bytes) => self.fewest_layers_within(*bytes, preferred)?,
            Selection::Layers(named) => return self.named_layers(named, preferred),
        };
        let mut chosen = preferred[..count].to_vec();
        chosen.sort_unstable();
        Ok(chosen)
    }

    fn fewest_layers_within(&self, most_bytes: u64, preferred: &[usize]) -> Result<usize> {
        for count in 0..=preferred.len() {
            if self.output_bytes(&preferred[..count]) <= most_bytes {
                return Ok(count);
            }
        }
        bail!(
            "even with every expert ternary the model takes {}; raise --max-size, or add --rest \
             q8_0 or --type tq1_0",
            size(self.output_bytes(preferred))
        )
    }

    fn named_layers(&self, named: &[usize], preferred: &[usize]) -> Result<Vec<usize>> {
        if let Some(stray) = named.iter().find(|layer| !self.layers.contains_key(layer)) {
            bail!("layer {stray} has no routed experts; choose from {preferred:?}");
        }
        let mut chosen = self.moe_layers();
        chosen.retain(|layer| named.contains(layer));
        Ok(chosen)
    }

    /// The size of the output, its header and padding included.
    fn output_bytes(&self, chosen: &[usize]) -> u64 {
        let shards = self.source.shards.iter();
        let source_headers: u64 = shards
            .filter_map(|shard| shard.tensors.iter().map(|tensor| tensor.offset).min())
            .sum();
        let vocabulary = self.source.vocabulary().len() as u64 * HEADER_BYTES_PER_TOKEN;
        let header = source_headers.max(vocabulary) + HEADER_SLACK_BYTES;

        let planned = self.planned_tensors(chosen);
        let data: u64 = planned
            .iter()
            .map(|tensor| tensor.bytes.next_multiple_of(DEFAULT_ALIGNMENT))
            .sum();
        header + data
    }

    /// An upper estimate of peak resident memory.
    fn memory_bytes(&self, calibration_tokens: u64, threads: u64) -> u64 {
        let largest_down = self
            .layers
            .values()
            .filter_map(|projections| projections.last())
            .max_by_key(|down| down.values());
        let hidden = largest_down.map_or(0, |down| down.shape[0]);
        let width = largest_down.map_or(0, |down| down.shape[1]);
        let state = self.state_width().max(width);
        let used = self.experts_used() as u64;
        let chunk = CHUNK_TOKENS as u64;

        // These count floats. Ranking is over before calibration starts.
        let logits = chunk * self.source.vocabulary().len() as u64;
        let ranking = logits + chunk * self.layers.len() as u64 * state;
        // A token has its hidden state, and the input that its gate and up projections share. Its
        // down projections' inputs are kept from both the source and the output.
        let activations = calibration_tokens * (state + width + 2 * used * hidden);
        let moments = width.max(hidden).pow(2);
        let gate_and_up = 2 * width * hidden;
        let encoding = threads * (MOMENT_MATRICES * moments + WEIGHT_COPIES * gate_and_up);
        let buffers = logits + chunk * used * RESULTS_PER_ROUTE * (width + hidden);
        let floats = ranking.max(activations + encoding) + buffers;

        BASE_BYTES + self.resident_weight_bytes() + FLOAT_BYTES * floats
    }

    /// The values of one token's hidden state. Hyper-connections keep several streams of it.
    fn state_width(&self) -> u64 {
        let embedding = self.source.count("embedding_length").unwrap_or(0);
        let streams = self.source.count("hyper_connection.count").unwrap_or(1);
        embedding.saturating_mul(streams).min(MOST_STATE_WIDTH)
    }

    /// The tensors outside the layers, and one layer of the source beside the output's smaller one.
    fn resident_weight_bytes(&self) -> u64 {
        let mut by_layer: HashMap<Option<usize>, u64> = HashMap::new();
        for tensor in self.source.tensors() {
            *by_layer.entry(tensor.layer()).or_default() += tensor.bytes;
        }
        let outside_layers = by_layer.remove(&None).unwrap_or(0);
        let largest_layer = by_layer.into_values().max().unwrap_or(0);
        // Its experts are ternary, and they are most of a layer.
        let layer_of_output = largest_layer / 2;
        outside_layers + largest_layer + layer_of_output
    }
}
