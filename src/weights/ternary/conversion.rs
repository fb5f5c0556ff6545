//! Writes the ternary model a layer at a time.
//!
//! The output file is itself loaded as a model and run layer by layer behind the encoder. So each layer
//! is calibrated on what the converted layers before it really give, on llama.cpp's own kernels.

use super::layout::Layout;
use super::samples::Samples;
use super::{CHUNK_TOKENS, encoder};
use crate::llama::layers::{Experts, Step, Stepper};
use crate::model::ModelFile;
use crate::model::gguf::{Tensor, Writer};
use crate::stats::closeness::Closeness;
use crate::weights::ternary::LayerFit;
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::path::Path;

const COPY_BYTES: u64 = 4 << 20;

/// Everything but the chosen layers' experts.
pub fn write_rest(layout: &Layout, chosen: &[usize], writer: &Writer) -> Result<()> {
    let is_rest = |tensor: &&Tensor| {
        !(tensor.is_routed_experts() && tensor.layer().is_some_and(|layer| chosen.contains(&layer)))
    };
    let bar = crate::notice::byte_bar(
        "copying the other weights",
        layout
            .source
            .tensors()
            .filter(is_rest)
            .map(|tensor| tensor.bytes)
            .sum(),
    );
    for tensor in layout
        .source
        .tensors()
        .filter(is_rest)
        .filter(|tensor| tensor.bytes > 0)
    {
        let (planned, rows) = (
            layout.planned(tensor, chosen),
            tensor.values() / tensor.shape[0],
        );
        let (row_bytes, kind) = (tensor.bytes / rows, planned.kind().context("unknown type")?);
        let step = (COPY_BYTES / row_bytes).max(1);
        (0..rows.div_ceil(step))
            .into_par_iter()
            .try_for_each(|part| {
                crate::interrupt::check()?;
                let (at, length) = (
                    part * step * row_bytes,
                    step.min(rows - part * step) * row_bytes,
                );
                let bytes = if planned.type_id == tensor.type_id {
                    layout.read(tensor, at, length)?
                } else {
                    kind.encode(&layout.decoded(tensor, at, length)?)?
                };
                bar.inc(length);
                writer.write(&tensor.name, part * step * (planned.bytes / rows), &bytes)
            })?;
    }
    Ok(())
}

/// A chunk of text, and its hidden state after the layers so far.
struct Stream {
    tokens: Vec<u32>,
    hidden: Vec<f32>,
}

pub struct Conversion<'a> {
    layout: &'a Layout<'a>,
    writer: &'a Writer,
    source: Stepper,
    output: Stepper,
    calibration: Vec<Stream>,
    /// Text that the encoder never sees, through the output and through the source.
    held_out: Stream,
    original: Vec<f32>,
}

impl<'a> Conversion<'a> {
    pub fn start(
        layout: &'a Layout<'a>,
        writer: &'a Writer,
        partial: &Path,
        source: Stepper,
        mut chunks: Vec<Vec<u32>>,
        threads: usize,
    ) -> Result<Self> {
        let held_out = Stream {
            tokens: chunks.pop().context("there is no text")?,
            hidden: Vec::new(),
        };
        let calibration = chunks
            .into_iter()
            .map(|tokens| Stream {
                tokens,
                hidden: Vec::new(),
            })
            .collect();
        Ok(Self {
            layout,
            writer,
            source,
            output: Stepper::open(&ModelFile::open(partial)?, CHUNK_TOKENS, threads)?,
            calibration,
            held_out,
            original: Vec::new(),
        })
    }

    pub fn layers(&self) -> usize {
        self.source.layers
    }

    /// Returns how many experts got the plain encoder for want of uses.
    pub fn encode(&mut self, layer: usize) -> Result<usize> {
        let (layout, block) = (self.layout, self.layout.kind.block());
        let (down, input_side) = layout.layers[&layer]
            .split_last()
            .context("a layer has no experts")?;
        let (inputs, source_hidden) = gather(&mut self.source, &self.calibration, layer, true)?;
        let pooled = inputs.pooled();
        // Gate and up see the same inputs, so they are encoded as one matrix.
        let mut fell_back = self.write_each(input_side, |expert, weights| {
            inputs.encode_input_side(expert, weights, pooled.as_ref()?, block)
        })?;
        drop(inputs);
        let (_, hidden) = gather(&mut self.output, &self.calibration, layer, false)?;
        let down_fell_back = self.write_each(&[down], |expert, weights| {
            hidden.encode_output_side(
                &source_hidden,
                expert,
                weights,
                block,
                layout.experts_used(),
            )
        })?;
        fell_back
            .iter_mut()
            .zip(down_fell_back)
            .for_each(|(either, down)| *either |= down);
        Ok(if self.calibration.is_empty() {
            0
        } else {
            fell_back.into_iter().filter(|fell_back| *fell_back).count()
        })
    }

    fn write_each(
        &self,
        tensors: &[&Tensor],
        calibrated: impl Fn(u32, &[f32]) -> Option<Vec<f32>> + Sync,
    ) -> Result<Vec<bool>> {
        let (layout, writer) = (self.layout, self.writer);
        (0..tensors[0].shape[2])
            .into_par_iter()
            .map(|expert| {
                crate::interrupt::check()?;
                let weights = tensors
                    .iter()
                    .map(|tensor| layout.expert(tensor, expert))
                    .collect::<Result<Vec<_>>>()?
                    .concat();
                let encoded = calibrated(expert as u32, &weights);
                let fell_back = encoded.is_none();
                let values =
                    encoded.unwrap_or_else(|| encoder::plain(&weights, layout.kind.block()));
                let mut rest = &values[..];
                for tensor in tensors {
                    let bytes = layout.kind.encode(
                        rest.split_off(..(tensor.values() / tensor.shape[2]) as usize)
                            .context("an expert is too short")?,
                    )?;
                    writer.write(&tensor.name, expert * bytes.len() as u64, &bytes)?;
                }
                Ok(fell_back)
            })
            .collect()
    }

    /// Takes all text through a finished layer. With `fallback_experts`, for a converted one, it also measures the fit.
    pub fn advance(
        &mut self,
        layer: usize,
        fallback_experts: Option<usize>,
        calibrates_later: bool,
    ) -> Result<Option<LayerFit>> {
        for Stream { tokens, hidden } in self.calibration.iter_mut().filter(|_| calibrates_later) {
            *hidden = self
                .output
                .step(layer, tokens, hidden, Experts::Run)?
                .hidden;
        }
        let Stream { tokens, hidden } = &mut self.held_out;
        let ours = self.output.step(layer, tokens, hidden, Experts::Watch)?;
        let fit = fallback_experts.map(|fallback_experts| {
            let theirs = self.source.step(layer, tokens, hidden, Experts::Watch)?;
            let closeness = Closeness::between(
                &mixed_outputs(&theirs, tokens.len()),
                &mixed_outputs(&ours, tokens.len()),
            );
            anyhow::Ok(LayerFit {
                layer,
                closeness: closeness
                    .with_context(|| format!("the experts of layer {layer} give no output"))?,
                fallback_experts,
            })
        });
        *hidden = ours.hidden;
        self.original = self
            .source
            .step(layer, tokens, &self.original, Experts::Run)?
            .hidden;
        self.source.release();
        self.output.release();
        fit.transpose()
    }

    pub fn chain(&self) -> Result<Closeness> {
        Closeness::between(&self.original, &self.held_out.hidden)
            .context("the hidden state is zero or not finite")
    }
}

/// The inputs of the first product, if wanted, and of the down projection.
fn gather(
    stepper: &mut Stepper,
    streams: &[Stream],
    layer: usize,
    with_first: bool,
) -> Result<(Samples, Samples)> {
    let (mut first, mut down) = (Samples::default(), Samples::default());
    for stream in streams {
        let mut step = stepper.step(layer, &stream.tokens, &stream.hidden, Experts::Inputs)?;
        down.push(
            step.products
                .pop()
                .filter(|_| !step.products.is_empty())
                .with_context(|| format!("layer {layer} did not run its experts"))?,
            &step.route_weights,
        );
        if with_first {
            first.push(step.products.swap_remove(0), &step.route_weights);
        }
    }
    stepper.release();
    Ok((first, down))
}

/// For each token, its experts' outputs summed by their route weights.
fn mixed_outputs(step: &Step, tokens: usize) -> Vec<f32> {
    let Some(down) = step.products.last() else {
        return Vec::new();
    };
    let (width, used) = (
        down.outputs.len() / down.experts.len(),
        down.experts.len() / tokens,
    );
    let mut mixed = vec![0.0; tokens * width];
    for (route, output) in down.outputs.chunks(width).enumerate() {
        let weight = step.route_weights.get(route).copied().unwrap_or(1.0);
        mixed[route / used * width..][..width]
            .iter_mut()
            .zip(output)
            .for_each(|(sum, value)| *sum += weight * value);
    }
    mixed
}
