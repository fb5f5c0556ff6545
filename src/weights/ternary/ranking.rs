//! What converting each MoE layer alone costs, with the plain encoder on one chunk.
//!
//! All the variants go through each layer while its weights are in memory, so the model is read once.

use super::encoder::{self, product};
use super::layout::Layout;
use crate::llama::layers::{Experts, Product, Stepper};
use crate::stats::sketch::Sketch;
use crate::weights::ternary::LayerCost;
use anyhow::{Context, Result};
use faer::{Mat, MatRef};
use rayon::prelude::*;

/// Cheapest first.
pub fn rank(layout: &Layout, stepper: &mut Stepper, tokens: &[u32]) -> Result<Vec<LayerCost>> {
    let bar = crate::notice::work_bar(
        "ranking layers",
        (stepper.layers * (stepper.layers + 1) / 2) as u64,
    );
    let (mut reference, mut variants) = (Vec::new(), Vec::<(usize, Vec<f32>)>::new());
    for layer in 0..stepper.layers {
        for (_, hidden) in &mut variants {
            *hidden = stepper.step(layer, tokens, hidden, Experts::Run)?.hidden;
        }
        if layout.layers.contains_key(&layer) {
            variants.push((
                layer,
                with_ternary_experts(layout, stepper, layer, tokens, &reference)?,
            ));
        }
        reference = stepper
            .step(layer, tokens, &reference, Experts::Run)?
            .hidden;
        stepper.release();
        bar.inc(layer as u64 + 1);
    }
    let sketches = stepper.finish(tokens, &reference, |rows| {
        Ok(rows
            .par_iter()
            .map(|row| Sketch::new(row, None, 0.5, false))
            .collect::<Result<Vec<_>, _>>()?)
    })?;
    let mut costs = Vec::new();
    for (layer, hidden) in variants {
        let klds = stepper.finish(tokens, &hidden, |rows| {
            Ok((rows, &sketches)
                .into_par_iter()
                .map(|(row, sketch)| sketch.compare(row).map(|compared| compared.kld))
                .collect::<Result<Vec<_>, _>>()?)
        })?;
        costs.push(LayerCost {
            layer,
            kld: klds.iter().sum::<f64>() / klds.len() as f64,
        });
    }
    stepper.release();
    costs.sort_by(|a, b| a.kld.total_cmp(&b.kld));
    Ok(costs)
}

/// A product's inputs depend on the products before it, so the layer runs once for its input side and once more for its down projection.
fn with_ternary_experts(
    layout: &Layout,
    stepper: &mut Stepper,
    layer: usize,
    tokens: &[u32],
    hidden: &[f32],
) -> Result<Vec<f32>> {
    let mut outputs = std::collections::HashMap::new();
    while outputs.len() < layout.layers[&layer].len() {
        let (step, known) = (
            stepper.step(layer, tokens, hidden, Experts::Replace(outputs.clone()))?,
            outputs.len(),
        );
        for found in step
            .products
            .iter()
            .filter(|found| found.weights.contains("ffn_down") == (known > 0))
        {
            outputs.insert(
                found.weights.clone(),
                ternary_product(layout, layer, found)?,
            );
        }
        anyhow::ensure!(
            outputs.len() > known,
            "this architecture does not use the experts of layer {layer} as expected; choose with --layers"
        );
    }
    Ok(stepper
        .step(layer, tokens, hidden, Experts::Replace(outputs))?
        .hidden)
}

fn ternary_product(layout: &Layout, layer: usize, found: &Product) -> Result<Vec<f32>> {
    let tensor = layout.layers[&layer]
        .iter()
        .find(|tensor| tensor.name == found.weights)
        .context("a product uses weights that are no routed experts")?;
    let rows = tensor.shape[1] as usize;
    let parts = (0..tensor.shape[2])
        .into_par_iter()
        .map(|expert| {
            let routes: Vec<usize> = (0..found.experts.len())
                .filter(|&route| u64::from(found.experts[route]) == expert)
                .collect();
            let values = encoder::plain(&layout.expert(tensor, expert)?, layout.kind.block());
            let given: Vec<&[f32]> = routes.iter().map(|&route| found.input(route)).collect();
            let inputs = Mat::from_fn(found.width, routes.len(), |input, index| {
                given[index][input]
            });
            Ok((
                routes,
                product(
                    MatRef::from_row_major_slice(&values, rows, found.width),
                    inputs.as_ref(),
                ),
            ))
        })
        .collect::<Result<Vec<_>>>()?;
    let mut outputs = vec![0.0; found.experts.len() * rows];
    for (routes, results) in parts {
        routes.iter().enumerate().for_each(|(index, route)| {
            outputs[route * rows..][..rows].copy_from_slice(results.col_as_slice(index))
        });
    }
    Ok(outputs)
}
