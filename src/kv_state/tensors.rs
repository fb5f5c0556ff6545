//! A cache's K and V as plain numbers: dequantized, un-rotated and in the order of their positions.

use super::file::Header;
use super::layout::{Section, Stored};
use crate::stats::closeness::Closeness;
use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub const SIDES: [&str; 2] = ["k", "v"];

/// The Hadamard rotation of each run of `size` values. It is its own inverse.
pub fn rotate(values: &mut [f32], size: usize) {
    if size < 2 {
        return;
    }
    for half in (0..size.ilog2()).map(|level| 1 << level) {
        for run in values.chunks_exact_mut(2 * half) {
            let (front, back) = run.split_at_mut(half);
            front
                .iter_mut()
                .zip(back)
                .for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    values
        .iter_mut()
        .for_each(|value| *value /= (size as f32).sqrt());
}

/// One layer's K or V.
pub struct Layer<'a> {
    pub section: &'static str,
    pub side: usize,
    pub layer: usize,
    pub heads: usize,
    pub head_size: usize,
    rotation: usize,
    pub positions: &'a [u32],
    stored: &'a Stored<'a>,
}

pub fn layers<'a>(header: &Header, sections: &'a [Section<'a>]) -> Result<Vec<Layer<'a>>> {
    let (shapes, mut layers) = (header.shape.plain_sections()?, Vec::new());
    let misfit = "the state does not have the shape that the model's metadata gives";
    ensure!(shapes.len() == sections.len(), misfit);
    for (shape, section) in shapes.iter().zip(sections) {
        for (side, head_size) in [shape.k_head_size, shape.v_head_size]
            .into_iter()
            .enumerate()
        {
            ensure!(section.sides[side].len() == shape.layers.len(), misfit);
            for ((&layer, heads), stored) in shape
                .layers
                .iter()
                .zip(&shape.kv_heads)
                .zip(&section.sides[side])
            {
                let (heads, head_size) = heads
                    .zip(head_size)
                    .context("the model's metadata does not give the size of its heads")?;
                let (values, rotation) = (
                    heads
                        .saturating_mul(head_size)
                        .saturating_mul(section.positions.len() as u64),
                    section.rotations[side],
                );
                ensure!(
                    stored.kind.bytes(values) == Some(stored.data.len() as u64)
                        && (rotation == 0
                            || (rotation.is_power_of_two()
                                && head_size.is_multiple_of(rotation as u64))),
                    misfit
                );
                layers.push(Layer {
                    section: shape.name(),
                    side,
                    layer,
                    heads: heads as usize,
                    head_size: head_size as usize,
                    rotation,
                    positions: &section.positions,
                    stored,
                });
            }
        }
    }
    Ok(layers)
}

impl Layer<'_> {
    /// As `[heads, tokens, head size]`.
    pub fn values(&self) -> Result<Vec<f32>> {
        let (stored, cells) = (
            self.stored.kind.decode(self.stored.data)?,
            self.positions.len(),
        );
        let mut order = Vec::from_iter(0..cells);
        order.sort_by_key(|&cell| self.positions[cell]);
        let (cell_step, value_step) = if self.stored.transposed {
            (1, cells)
        } else {
            (self.heads * self.head_size, 1)
        };
        let mut values = Vec::with_capacity(stored.len());
        for head in 0..self.heads {
            for cell in &order {
                values.extend((0..self.head_size).map(|index| {
                    stored[cell * cell_step + (head * self.head_size + index) * value_step]
                }));
            }
        }
        rotate(&mut values, self.rotation);
        Ok(values)
    }
}

#[derive(Debug, Serialize)]
pub struct LayerDifference {
    pub layer: usize,
    pub side: &'static str,
    #[serde(flatten)]
    pub whole: Closeness,
    /// Null for a head that the reference leaves at zero.
    pub heads: Vec<Option<Closeness>>,
}

pub fn differences(reference: &[Layer], candidate: &[Layer]) -> Result<Vec<LayerDifference>> {
    ensure!(
        reference.len() == candidate.len(),
        "the two caches have different layers; compare variants of one model"
    );
    let mut found = reference
        .iter()
        .zip(candidate)
        .map(|(theirs, ours)| {
            let (a, b) = (theirs.values()?, ours.values()?);
            ensure!(
                a.len() == b.len(),
                "the two caches hold different tokens in layer {}",
                ours.layer
            );
            let per_head = a.len() / theirs.heads;
            Ok(LayerDifference {
                layer: ours.layer,
                side: SIDES[ours.side],
                whole: Closeness::between(&a, &b).with_context(|| {
                    format!("the cache of layer {} is zero or not finite", ours.layer)
                })?,
                heads: a
                    .chunks(per_head)
                    .zip(b.chunks(per_head))
                    .map(|(a, b)| Closeness::between(a, b))
                    .collect(),
            })
        })
        .collect::<Result<Vec<_>>>()?;
    found.sort_by_key(|difference| (difference.layer, difference.side));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(64))]
        #[test]
        fn the_rotation_is_sylvesters_matrix(values in prop::collection::vec(-9f32..9.0, 128)) {
            let mut rotated = values.clone();
            rotate(&mut rotated, 64);
            for (index, found) in rotated.iter().enumerate() {
                let sign = |column: usize| if ((index % 64) & column).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
                let expected: f32 = (0..64).map(|column| sign(column) * values[index / 64 * 64 + column] / 8.0).sum();
                prop_assert!((found - expected).abs() < 1e-4);
            }
        }
    }
}
