//! Chooses -1, 0 or +1 for each weight, and a scale for each block.
//!
//! ggml's packers keep values that are already of that form, so the encoders return plain values.
//! In the matrices here each column is one row of weights, as they lie in the file.

mod refinement;

use crate::weights::feedback::Feedback;
use faer::{Mat, MatRef};
use half::f16;
use std::cmp::Reverse;

/// Error feedback widens the values that it rounds, so larger scales are tried too.
const SCALE_FACTORS: [f32; 3] = [1.0, 1.15, 1.35];
/// Passes of coordinate descent after rounding.
const REFINEMENTS: usize = 3;

/// Encodes with least-squares scales, and no knowledge of the inputs.
pub fn plain(weights: &[f32], block: usize) -> Vec<f32> {
    let mut values = Vec::with_capacity(weights.len());
    for weights in weights.chunks(block) {
        let scale = best_scale(weights, |_| 1.0);
        values.extend(weights.iter().map(|&weight| nearest(weight, scale)));
    }
    values
}

/// Encodes for the least error in the outputs, on inputs whose second moments are `moments`.
///
/// `None` if those are not positive definite.
pub fn calibrated(weights: &[f32], moments: &Mat<f32>, block: usize) -> Option<Vec<f32>> {
    let width = moments.nrows();
    let rows = weights.len() / width;
    let weights = MatRef::from_column_major_slice(weights, width, rows).to_owned();

    let mut scales = Mat::from_fn(width / block, rows, |group, row| {
        let start = group * block;
        let importance = |index: usize| moments[(start + index, start + index)];
        best_scale(&weights.col_as_slice(row)[start..][..block], importance)
    });
    let mut values = round_at_best_factor(&weights, moments, &mut scales, block)?;
    for _ in 0..REFINEMENTS {
        refinement::refine(&weights, moments, &mut values, &mut scales);
    }

    let values = flattened(&values);
    let is_finite = values.iter().all(|value| value.is_finite());
    is_finite.then_some(values)
}

/// Rounds with error feedback at each of the scale factors, and keeps each row's best try.
/// The row's `scales` are multiplied by that factor.
fn round_at_best_factor(
    weights: &Mat<f32>,
    moments: &Mat<f32>,
    scales: &mut Mat<f32>,
    block: usize,
) -> Option<Mat<f32>> {
    let feedback = Feedback::new(moments)?;
    let tries = SCALE_FACTORS.map(|factor| {
        feedback.round(weights.as_ref(), |input, row, target| {
            nearest(target, storable(factor * scales[(input / block, row)]))
        })
    });

    let mut values = Mat::zeros(weights.nrows(), weights.ncols());
    for row in 0..weights.ncols() {
        let loss = |index: usize| tries[index].losses[row];
        let best = (0..tries.len()).min_by(|&a, &b| loss(a).total_cmp(&loss(b)))?;
        let best_values = tries[best].values.col_as_slice(row);
        values.col_as_slice_mut(row).copy_from_slice(best_values);
        for scale in scales.col_as_slice_mut(row) {
            *scale = storable(SCALE_FACTORS[best] * *scale);
        }
    }
    Some(values)
}

/// The scale with the least squared error, each weight's error counting by its `importance`.
///
/// The weights that are not 0 are always the largest few, and their best scale is their weighted
/// mean. So it tries each number of them, and keeps the one that removes the most error.
fn best_scale(weights: &[f32], importance: impl Fn(usize) -> f32) -> f32 {
    struct Weight {
        size: f32,
        importance: f32,
    }
    let weight_at = |(index, weight): (usize, &f32)| Weight {
        size: weight.abs(),
        importance: importance(index),
    };
    let mut largest_first: Vec<Weight> = weights.iter().enumerate().map(weight_at).collect();
    // Floats that are not negative sort as their bits do.
    largest_first.sort_unstable_by_key(|weight| Reverse(weight.size.to_bits()));

    let mut weighted_sum = 0f64;
    let mut total_importance = 0f64;
    let mut most_removed = 0f64;
    let mut scale = 0f64;
    for weight in largest_first {
        weighted_sum += f64::from(weight.size * weight.importance);
        total_importance += f64::from(weight.importance);
        if weighted_sum * weighted_sum > most_removed * total_importance {
            most_removed = weighted_sum * weighted_sum / total_importance;
            scale = weighted_sum / total_importance;
        }
    }
    storable(scale as f32)
}

/// The nearest scale that a block can hold, since it holds an f16.
fn storable(scale: f32) -> f32 {
    f16::from_f32(scale.min(f16::MAX.to_f32())).to_f32()
}

/// The nearest of `-scale`, 0 and `scale`.
fn nearest(value: f32, scale: f32) -> f32 {
    if 2.0 * value.abs() > scale {
        scale.copysign(value)
    } else {
        0.0
    }
}

/// A matrix's values, column after column.
pub fn flattened(matrix: &Mat<f32>) -> Vec<f32> {
    (0..matrix.ncols())
        .flat_map(|column| matrix.col_as_slice(column))
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::TensorType;
    use crate::weights::feedback::product;
    use proptest::prelude::*;
    use rand::Rng;

    const WIDTH: usize = 512;
    const ROWS: usize = 8;

    /// Weights, and the moments of inputs that mostly lie in a few directions, as real ones do.
    fn sample(seed: u64) -> (Vec<f32>, Mat<f32>) {
        let mut rng = crate::seeded::stream(seed, "weights");
        let mut bell = || (0..4).map(|_| rng.random_range(-0.5f32..0.5)).sum::<f32>();
        let inputs = Mat::from_fn(WIDTH, 64, |_, _| bell());
        let weights = (0..ROWS * WIDTH).map(|_| 0.05 * bell()).collect();
        let identity = Mat::<f32>::identity(WIDTH, WIDTH);
        let moments = product(inputs.as_ref(), inputs.transpose()) + identity;
        (weights, moments)
    }

    fn output_error(weights: &[f32], values: &[f32], moments: &Mat<f32>) -> f32 {
        let errors = Mat::from_fn(WIDTH, ROWS, |input, row| {
            weights[row * WIDTH + input] - values[row * WIDTH + input]
        });
        let weighted = product(moments.as_ref(), errors.as_ref());
        let squares = product(errors.transpose(), weighted.as_ref());
        squares.diagonal().column_vector().sum()
    }

    fn packed_and_unpacked(kind: TensorType, values: &[f32]) -> Vec<f32> {
        kind.decode(&kind.encode(values).unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(8))]
        #[test]
        fn blocks_decode_to_exactly_the_codes_and_scales_chosen(
            seed: u64,
            name in prop::sample::select(vec!["tq2_0", "tq1_0", "q2_0"]),
        ) {
            let kind = TensorType::named(name).unwrap();
            let (mut weights, moments) = sample(seed);
            weights[..WIDTH].fill(0.0);
            let plain = plain(&weights, kind.block());
            let calibrated = calibrated(&weights, &moments, kind.block()).unwrap();
            for values in [plain, calibrated] {
                prop_assert_eq!(packed_and_unpacked(kind, &values), values);
            }
        }

        #[test]
        fn each_encoder_beats_the_simpler_one(seed: u64) {
            let kind = TensorType::named("tq2_0").unwrap();
            let (weights, moments) = sample(seed);
            let error = |values: Vec<f32>| output_error(&weights, &values, &moments);
            let stock = error(packed_and_unpacked(kind, &weights));
            let plain = error(plain(&weights, kind.block()));
            let calibrated = error(calibrated(&weights, &moments, kind.block()).unwrap());
            prop_assert!(plain < 0.7 * stock, "{plain} against {stock}");
            prop_assert!(calibrated < 0.5 * plain, "{calibrated} against {plain}");
        }

        #[test]
        fn no_scale_has_less_error_than_the_plain_one(
            weights in prop::collection::vec(-1f32..1.0, 64),
            other_scale in 0.01f32..1.0,
        ) {
            let error = |values: Vec<f32>| -> f32 {
                weights.iter().zip(values).map(|(a, b)| (a - b).powi(2)).sum()
            };
            let others = weights.iter().map(|&weight| nearest(weight, other_scale)).collect();
            prop_assert!(error(plain(&weights, 64)) <= error(others) + 1e-4);
        }
    }
}
