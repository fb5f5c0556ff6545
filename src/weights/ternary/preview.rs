//! A quick look before a conversion: the error and the speed of encoding a few experts.

use super::layout::Layout;
use super::{Options, encoder};
use crate::model::ModelFile;
use crate::stats::closeness::Closeness;
use anyhow::{Context, Result};
use serde::Serialize;
use std::time::Instant;

/// One expert, encoded on trial.
#[derive(Debug, Serialize)]
pub struct Sampled {
    pub layer: usize,
    pub expert: u64,
    /// Of the weights themselves, by the plain encoder.
    #[serde(flatten)]
    pub closeness: Closeness,
    pub encode_ms: f64,
}

/// Encodes `count` experts, spread over the layers, and writes nothing.
pub fn sample(source: &ModelFile, options: &Options, count: usize) -> Result<Vec<Sampled>> {
    let layout = Layout::of(source, options)?;
    let mut all_experts = Vec::new();
    for (&layer, projections) in &layout.layers {
        all_experts.extend((0..projections[0].shape[2]).map(|expert| (layer, expert)));
    }

    let count = count.min(all_experts.len());
    let mut sampled = Vec::new();
    for part in 0..count {
        crate::interrupt::check()?;
        let middle_of_part = (2 * part + 1) * all_experts.len() / (2 * count);
        let (layer, expert) = all_experts[middle_of_part];
        sampled.push(encode_one(&layout, layer, expert)?);
    }
    Ok(sampled)
}

fn encode_one(layout: &Layout, layer: usize, expert: u64) -> Result<Sampled> {
    let weights = layout.joined_expert(&layout.layers[&layer], expert)?;
    let kind = layout.kind;

    let started = Instant::now();
    let bytes = kind.encode(&encoder::plain(&weights, kind.block()))?;
    let encode_ms = started.elapsed().as_secs_f64() * 1e3;

    let decoded = kind.decode(&bytes)?;
    Ok(Sampled {
        layer,
        expert,
        closeness: Closeness::between(&weights, &decoded).context("an expert is all zero")?,
        encode_ms,
    })
}
