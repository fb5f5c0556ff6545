//! A cache's K and V as plain numbers: dequantized, un-rotated and in the order of their positions.

use super::file::Header;
use super::layout::{Section, Stored};
use super::shape::SectionShape;
use crate::model::Side;
use crate::stats::closeness::Closeness;
use anyhow::{Context, Result, ensure};
use serde::Serialize;

const MISFIT: &str = "the state does not have the shape that the model's metadata gives";
const OTHER_LAYERS: &str = "the two caches have different layers; compare variants of one model";

/// The Hadamard rotation of each run of `size` values. It is its own inverse.
pub fn rotate(values: &mut [f32], size: usize) {
    if size < 2 {
        return;
    }
    for level in 0..size.ilog2() {
        let half = 1 << level;
        for run in values.chunks_exact_mut(2 * half) {
            let (front, back) = run.split_at_mut(half);
            for (first, second) in front.iter_mut().zip(back) {
                let sum = *first + *second;
                *second = *first - *second;
                *first = sum;
            }
        }
    }
    let norm = (size as f32).sqrt();
    for value in values {
        *value /= norm;
    }
}

/// One layer's K or V, whose data is known to fit its shape.
pub struct Layer<'a> {
    /// The name of its section.
    pub section: &'static str,
    pub side: Side,
    pub layer: usize,
    pub heads: usize,
    pub head_size: usize,
    rotation: usize,
    /// In the order of the cells.
    pub positions: &'a [u32],
    stored: &'a Stored<'a>,
}

/// Every K and V of a state, checked against the shape in its header.
pub fn layers<'a>(header: &Header, sections: &'a [Section<'a>]) -> Result<Vec<Layer<'a>>> {
    let shapes = header.shape.attention_sections()?;
    ensure!(shapes.len() == sections.len(), MISFIT);
    let mut layers = Vec::new();
    for (shape, section) in shapes.iter().zip(sections) {
        for &side in header.shape.sides() {
            layers.extend(layers_of_side(shape, section, side)?);
        }
    }
    if !header.shape.is_rotation_applied() {
        for layer in &mut layers {
            layer.rotation = 0;
        }
    }
    Ok(layers)
}

fn layers_of_side<'a>(
    shape: &SectionShape,
    section: &'a Section<'a>,
    side: Side,
) -> Result<Vec<Layer<'a>>> {
    let stored_side = section.side(side);
    ensure!(stored_side.layers.len() == shape.layers.len(), MISFIT);
    let unknown_heads = "the model's metadata does not give the size of its heads";

    let mut layers = Vec::new();
    for (index, (stored, heads)) in stored_side.layers.iter().zip(&shape.kv_heads).enumerate() {
        let layer = Layer {
            section: shape.name(),
            side,
            layer: shape.layers[index],
            heads: heads.context(unknown_heads)? as usize,
            head_size: shape.head_size(side).context(unknown_heads)? as usize,
            rotation: stored_side.rotation,
            positions: &section.positions,
            stored,
        };
        ensure!(layer.data_fits() && layer.rotation_fits(), MISFIT);
        layers.push(layer);
    }
    Ok(layers)
}

impl Layer<'_> {
    /// How many values it has. It saturates on the sizes that a damaged header may claim.
    pub fn value_count(&self) -> usize {
        let per_cell = self.heads.saturating_mul(self.head_size);
        per_cell.saturating_mul(self.positions.len())
    }

    fn data_fits(&self) -> bool {
        let expected_bytes = self.stored.kind.bytes(self.value_count() as u64);
        expected_bytes == Some(self.stored.data.len() as u64)
    }

    fn rotation_fits(&self) -> bool {
        self.rotation == 0
            || (self.rotation.is_power_of_two() && self.head_size.is_multiple_of(self.rotation))
    }

    /// As `[heads, tokens, head size]`.
    pub fn values(&self) -> Result<Vec<f32>> {
        let stored = self.stored.kind.decode(self.stored.data)?;
        let cells = self.positions.len();
        let mut cells_by_position = Vec::from_iter(0..cells);
        cells_by_position.sort_by_key(|&cell| self.positions[cell]);

        let transposed = self.stored.transposed;
        let values_per_cell = self.heads * self.head_size;
        let cell_stride = if transposed { 1 } else { values_per_cell };
        let value_stride = if transposed { cells } else { 1 };

        let mut values = Vec::with_capacity(stored.len());
        for head in 0..self.heads {
            for cell in &cells_by_position {
                let in_head = head * self.head_size..(head + 1) * self.head_size;
                let value_at = |index: usize| stored[cell * cell_stride + index * value_stride];
                values.extend(in_head.map(value_at));
            }
        }
        rotate(&mut values, self.rotation);
        Ok(values)
    }
}

/// How close one layer's K or V is to the reference's.
#[derive(Debug, Serialize)]
pub struct LayerDifference {
    pub layer: usize,
    pub side: Side,
    #[serde(flatten)]
    pub whole: Closeness,
    /// `None` for a head that the reference leaves at zero.
    pub heads: Vec<Option<Closeness>>,
}

/// Compares two caches of the same tokens. The result goes by layer, with K before V.
pub fn differences(reference: &[Layer], candidate: &[Layer]) -> Result<Vec<LayerDifference>> {
    ensure!(reference.len() == candidate.len(), OTHER_LAYERS);
    let mut differences = Vec::new();
    for (reference, candidate) in reference.iter().zip(candidate) {
        differences.push(difference(reference, candidate)?);
    }
    differences.sort_by_key(|difference| (difference.layer, difference.side));
    Ok(differences)
}

fn difference(reference: &Layer, candidate: &Layer) -> Result<LayerDifference> {
    let layer = candidate.layer;
    ensure!(
        reference.layer == layer && reference.side == candidate.side,
        OTHER_LAYERS
    );
    let expected = reference.values()?;
    let found = candidate.values()?;
    ensure!(
        expected.len() == found.len(),
        "the two caches hold different tokens in layer {layer}"
    );
    let per_head = expected.len() / reference.heads;
    let whole = Closeness::between(&expected, &found)
        .with_context(|| format!("the cache of layer {layer} is zero or not finite"))?;
    let heads = expected
        .chunks(per_head)
        .zip(found.chunks(per_head))
        .map(|(expected, found)| Closeness::between(expected, found))
        .collect();
    Ok(LayerDifference {
        layer,
        side: candidate.side,
        whole,
        heads,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SIZE: usize = 64;

    /// An entry of Sylvester's Hadamard matrix, scaled so that the matrix keeps lengths.
    fn sylvester(row: usize, column: usize) -> f32 {
        let is_positive = (row & column).count_ones().is_multiple_of(2);
        let sign = if is_positive { 1.0 } else { -1.0 };
        sign / (SIZE as f32).sqrt()
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(64))]
        #[test]
        fn the_rotation_is_sylvesters_matrix(
            values in prop::collection::vec(-9f32..9.0, 2 * SIZE),
        ) {
            let mut rotated = values.clone();
            rotate(&mut rotated, SIZE);
            for (run, rotated_run) in values.chunks(SIZE).zip(rotated.chunks(SIZE)) {
                for (row, found) in rotated_run.iter().enumerate() {
                    let term = |column: usize| sylvester(row, column) * run[column];
                    let expected: f32 = (0..SIZE).map(term).sum();
                    prop_assert!((found - expected).abs() < 1e-4);
                }
            }
        }
    }
}
