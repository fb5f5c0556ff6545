//! What converting each MoE layer alone costs, with the plain encoder on one chunk.
//!
//! All the trials go through each layer while its weights are in memory, so the model is read once.

use super::LayerCost;
use super::encoder;
use super::layout::Layout;
use crate::llama::layers::{Experts, Product, Stepper};
use crate::model::gguf::{Tensor, is_down_projection};
use crate::weights::feedback::product;
use crate::weights::probe::Probe;
use anyhow::{Context, Result, ensure};
use faer::{Mat, MatRef};
use rayon::prelude::*;
use std::collections::HashMap;

/// The model with one layer's experts converted, part of the way through the text's layers.
struct Trial {
    converted_layer: usize,
    hidden: Vec<f32>,
}

/// The cost of each MoE layer, cheapest first.
pub fn rank(layout: &Layout, stepper: &mut Stepper, tokens: &[u32]) -> Result<Vec<LayerCost>> {
    // Each layer adds a trial, which then goes through all later layers.
    let steps = stepper.layers * (stepper.layers + 1) / 2;
    let bar = crate::notice::work_bar("ranking layers", steps as u64);

    let mut reference = Vec::new();
    let mut trials: Vec<Trial> = Vec::new();
    for layer in 0..stepper.layers {
        for trial in &mut trials {
            let step = stepper.step(layer, tokens, &trial.hidden, Experts::Run)?;
            trial.hidden = step.hidden;
        }
        if layout.layers.contains_key(&layer) {
            trials.push(Trial {
                converted_layer: layer,
                hidden: step_with_ternary_experts(layout, stepper, layer, tokens, &reference)?,
            });
        }
        let step = stepper.step(layer, tokens, &reference, Experts::Run)?;
        reference = step.hidden;
        stepper.release();
        bar.inc(layer as u64 + 1);
    }

    let probe = stepper.finish(tokens, &reference, Probe::of_logits)?;
    let mut costs = Vec::new();
    for trial in trials {
        costs.push(LayerCost {
            layer: trial.converted_layer,
            kld: stepper.finish(tokens, &trial.hidden, |rows| probe.mean_kld_of_logits(rows))?,
        });
    }
    stepper.release();
    costs.sort_by(|a, b| a.kld.total_cmp(&b.kld));
    Ok(costs)
}

/// The hidden state after `layer`, had its experts been converted.
///
/// A product's inputs depend on the products before it, so the layer runs once for its input side
/// and once more for its down projection.
fn step_with_ternary_experts(
    layout: &Layout,
    stepper: &mut Stepper,
    layer: usize,
    tokens: &[u32],
    hidden: &[f32],
) -> Result<Vec<f32>> {
    let projections = &layout.layers[&layer];
    let mut outputs = HashMap::new();
    while outputs.len() < projections.len() {
        let step = stepper.step(layer, tokens, hidden, Experts::Replace(outputs.clone()))?;
        let replaced_before = outputs.len();
        let is_turn_of_down = replaced_before > 0;
        for seen in &step.products {
            if is_down_projection(&seen.weights) != is_turn_of_down {
                continue;
            }
            let tensor = projections
                .iter()
                .find(|tensor| tensor.name == seen.weights)
                .context("a product uses weights that are no routed experts")?;
            outputs.insert(seen.weights.clone(), ternary_outputs(layout, tensor, seen)?);
        }
        ensure!(
            outputs.len() > replaced_before,
            "this architecture does not use the experts of layer {layer} as expected; \
             choose with --layers"
        );
    }
    let step = stepper.step(layer, tokens, hidden, Experts::Replace(outputs))?;
    Ok(step.hidden)
}

/// What one expert gives on the routes that lead to it.
struct ExpertOutputs {
    routes: Vec<usize>,
    /// A column for each of those routes.
    columns: Mat<f32>,
}

/// The outputs that a product would have with `tensor` in ternary: one row for each route.
fn ternary_outputs(layout: &Layout, tensor: &Tensor, seen: &Product) -> Result<Vec<f32>> {
    let by_expert: Vec<ExpertOutputs> = (0..tensor.shape[2])
        .into_par_iter()
        .map(|expert| expert_outputs(layout, tensor, expert, seen))
        .collect::<Result<_>>()?;

    let rows = tensor.shape[1] as usize;
    let mut outputs = vec![0.0; seen.experts.len() * rows];
    for expert in by_expert {
        for (column, route) in expert.routes.iter().enumerate() {
            outputs[route * rows..][..rows].copy_from_slice(expert.columns.col_as_slice(column));
        }
    }
    Ok(outputs)
}

fn expert_outputs(
    layout: &Layout,
    tensor: &Tensor,
    expert: u64,
    seen: &Product,
) -> Result<ExpertOutputs> {
    let routes: Vec<usize> = (0..seen.experts.len())
        .filter(|&route| u64::from(seen.experts[route]) == expert)
        .collect();
    let values = encoder::plain(&layout.expert(tensor, expert)?, layout.kind.block());
    let weights = MatRef::from_row_major_slice(&values, tensor.shape[1] as usize, seen.width);
    let given: Vec<&[f32]> = routes.iter().map(|&route| seen.input(route)).collect();
    let inputs = Mat::from_fn(seen.width, routes.len(), |row, column| given[column][row]);
    Ok(ExpertOutputs {
        routes,
        columns: product(weights, inputs.as_ref()),
    })
}
