//! Encodes the experts a layer at a time.
//!
//! The output file is itself loaded as a model and run layer by layer behind the encoder. So each
//! layer is calibrated on what the converted layers before it really give, on llama.cpp's own
//! kernels.

use super::activations::Activations;
use super::calibration::CalibrationText;
use super::encoder;
use super::layout::Layout;
use crate::llama::layers::{Experts, Step, Stepper};
use crate::model::gguf::{Tensor, Writer};
use crate::stats::closeness::Closeness;
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

/// The source and the output, with the calibration text part of the way through their layers.
pub struct Layerwise<'a> {
    layout: &'a Layout<'a>,
    writer: &'a Writer,
    source: Stepper,
    output: Stepper,
    /// The text that the encoder is fitted on, through the output.
    calibration: Vec<Stream<'a>>,
    /// Text that the encoder never sees, through the output.
    held_out: Stream<'a>,
    /// The same text through the source.
    held_out_in_source: Stream<'a>,
}

/// A chunk of text, and its hidden state after the layers so far.
struct Stream<'a> {
    tokens: &'a [u32],
    hidden: Vec<f32>,
}

impl<'a> Stream<'a> {
    fn new(tokens: &'a [u32]) -> Self {
        Self {
            tokens,
            hidden: Vec::new(),
        }
    }

    /// Runs the next layer, but stays before it.
    fn try_layer(&self, model: &mut Stepper, layer: usize, experts: Experts) -> Result<Step> {
        model.step(layer, self.tokens, &self.hidden, experts)
    }

    fn advance(&mut self, model: &mut Stepper, layer: usize) -> Result<()> {
        self.hidden = self.try_layer(model, layer, Experts::Run)?.hidden;
        Ok(())
    }
}

/// Which encoder an expert got.
#[derive(Clone, Copy, PartialEq)]
enum Encoded {
    Calibrated,
    Plain,
}

impl<'a> Layerwise<'a> {
    /// Starts before the first layer. `output` runs the file that `writer` writes.
    pub fn new(
        layout: &'a Layout<'a>,
        writer: &'a Writer,
        text: &'a CalibrationText,
        source: Stepper,
        output: Stepper,
    ) -> Self {
        let fitted_on = text.openings.iter().chain(&text.chunks);
        Self {
            layout,
            writer,
            source,
            output,
            calibration: fitted_on.map(|tokens| Stream::new(tokens)).collect(),
            held_out: Stream::new(&text.held_out),
            held_out_in_source: Stream::new(&text.held_out),
        }
    }

    /// How many layers the model has, with experts or without.
    pub fn layers(&self) -> usize {
        self.source.layers
    }

    /// Writes the next layer's experts. Returns how many got the plain encoder for want of uses.
    pub fn encode(&mut self, layer: usize) -> Result<usize> {
        let layout = self.layout;
        let block = layout.kind.block();
        let (down, gate_and_up) = layout.layers[&layer]
            .split_last()
            .context("a layer has no experts")?;

        // Gate and up see the same inputs, so they are encoded as one matrix.
        let in_source = gather(&mut self.source, &self.calibration, layer, Wanted::Both)?;
        let pooled = in_source.gate_and_up.pooled_moments();
        let input_sides = self.write_experts(gate_and_up, |expert, weights| {
            let inputs = &in_source.gate_and_up;
            inputs.encode_input_side(expert, weights, pooled.as_ref()?, block)
        })?;
        drop(in_source.gate_and_up);

        // The output now holds the encoded gate and up, and so gives the down projection's inputs.
        let in_output = gather(&mut self.output, &self.calibration, layer, Wanted::DownOnly)?;
        let used = layout.experts_used();
        let output_sides = self.write_experts(&[down], |expert, weights| {
            let inputs = &in_output.down;
            inputs.encode_output_side(&in_source.down, expert, weights, block, used)
        })?;

        // Without calibration, the plain encoder is what was asked for.
        if self.calibration.is_empty() {
            return Ok(0);
        }
        Ok(count_plain(&input_sides, &output_sides))
    }

    /// Encodes and writes each expert of `tensors`, plainly where `calibrated` gives nothing.
    fn write_experts(
        &self,
        tensors: &[&Tensor],
        calibrated: impl Fn(u32, &[f32]) -> Option<Vec<f32>> + Sync,
    ) -> Result<Vec<Encoded>> {
        // The steppers cannot be shared between threads, so neither can `self`.
        let Self { layout, writer, .. } = *self;
        let write_one = |expert: u64| {
            crate::interrupt::check()?;
            let weights = layout.joined_expert(tensors, expert)?;
            let (values, encoded) = match calibrated(expert as u32, &weights) {
                Some(values) => (values, Encoded::Calibrated),
                None => (
                    encoder::plain(&weights, layout.kind.block()),
                    Encoded::Plain,
                ),
            };
            write_expert(layout, writer, tensors, expert, &values)?;
            Ok(encoded)
        };
        let experts = tensors[0].shape[2];
        (0..experts).into_par_iter().map(write_one).collect()
    }

    /// Takes the calibration text through a finished layer.
    pub fn advance_calibration(&mut self, layer: usize) -> Result<()> {
        for stream in &mut self.calibration {
            stream.advance(&mut self.output, layer)?;
        }
        Ok(())
    }

    /// Takes the held-out text through a finished layer, and frees the layer's weights.
    pub fn advance_held_out(&mut self, layer: usize) -> Result<()> {
        let in_output = self.try_held_out(layer)?;
        self.leave_layer(layer, in_output)
    }

    /// As [`Self::advance_held_out`], and returns how close its experts are to the source's.
    pub fn advance_held_out_measuring(&mut self, layer: usize) -> Result<Closeness> {
        let in_output = self.try_held_out(layer)?;
        let closeness = self.measure_fit(layer, &in_output)?;
        self.leave_layer(layer, in_output)?;
        Ok(closeness)
    }

    fn try_held_out(&mut self, layer: usize) -> Result<Step> {
        self.held_out
            .try_layer(&mut self.output, layer, Experts::Watch)
    }

    fn leave_layer(&mut self, layer: usize, in_output: Step) -> Result<()> {
        self.held_out.hidden = in_output.hidden;
        self.held_out_in_source.advance(&mut self.source, layer)?;
        self.source.release();
        self.output.release();
        Ok(())
    }

    /// Compares the output's experts with the source's, both on the output's hidden state.
    fn measure_fit(&mut self, layer: usize, in_output: &Step) -> Result<Closeness> {
        let held_out = &self.held_out;
        let in_source = held_out.try_layer(&mut self.source, layer, Experts::Watch)?;
        let expected = mixed_outputs(&in_source, held_out.tokens.len());
        let found = mixed_outputs(in_output, held_out.tokens.len());
        Closeness::between(&expected, &found)
            .with_context(|| format!("the experts of layer {layer} give no output"))
    }

    /// The output's hidden state against the source's, after the layers so far.
    pub fn chain(&self) -> Result<Closeness> {
        Closeness::between(&self.held_out_in_source.hidden, &self.held_out.hidden)
            .context("the hidden state is zero or not finite")
    }
}

/// How many experts got the plain encoder on either side.
fn count_plain(input_sides: &[Encoded], output_sides: &[Encoded]) -> usize {
    let is_plain = |sides: &[Encoded], expert: usize| sides.get(expert) == Some(&Encoded::Plain);
    (0..input_sides.len())
        .filter(|&expert| is_plain(input_sides, expert) || is_plain(output_sides, expert))
        .count()
}

/// Packs and writes one expert, whose `values` in each of `tensors` follow each other.
fn write_expert(
    layout: &Layout,
    writer: &Writer,
    tensors: &[&Tensor],
    expert: u64,
    mut values: &[f32],
) -> Result<()> {
    for tensor in tensors {
        let length = (tensor.values() / tensor.shape[2]) as usize;
        let own = values
            .split_off(..length)
            .context("an expert is too short")?;
        let bytes = layout.kind.encode(own)?;
        writer.write(&tensor.name, expert * bytes.len() as u64, &bytes)?;
    }
    Ok(())
}

/// What a layer's projections were given.
#[derive(Default)]
struct LayerInputs {
    gate_and_up: Activations,
    down: Activations,
}

/// Which of a layer's inputs to keep.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Both,
    DownOnly,
}

/// Runs all of the text into a layer, and keeps the inputs of its experts.
fn gather(
    model: &mut Stepper,
    streams: &[Stream],
    layer: usize,
    wanted: Wanted,
) -> Result<LayerInputs> {
    let mut inputs = LayerInputs::default();
    for stream in streams {
        let mut step = stream.try_layer(model, layer, Experts::Inputs)?;
        ensure!(
            step.products.len() > 1,
            "layer {layer} did not run its experts"
        );
        let last = step.products.remove(step.products.len() - 1);
        inputs.down.push(last, &step.route_weights);
        if wanted == Wanted::Both {
            let first = step.products.swap_remove(0);
            inputs.gate_and_up.push(first, &step.route_weights);
        }
    }
    model.release();
    Ok(inputs)
}

/// For each token, its experts' outputs summed by their route weights.
fn mixed_outputs(step: &Step, tokens: usize) -> Vec<f32> {
    let Some(down) = step.products.last() else {
        return Vec::new();
    };
    let routes = down.experts.len();
    let width = down.outputs.len() / routes;
    let routes_per_token = routes / tokens;

    let mut mixed = vec![0.0; tokens * width];
    for (route, output) in down.outputs.chunks(width).enumerate() {
        let weight = step.route_weights.get(route).copied().unwrap_or(1.0);
        let token = route / routes_per_token;
        for (sum, value) in mixed[token * width..][..width].iter_mut().zip(output) {
            *sum += weight * value;
        }
    }
    mixed
}
