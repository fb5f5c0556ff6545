//! Chooses -1, 0 or +1 for each weight, and a scale for each block.
//!
//! ggml's packers keep values that are already of that form, so the encoders return plain values.
//! In the matrices here each column is one row of weights, as they lie in the file.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par, Side};
use half::f16;

/// Error feedback widens the values that it rounds, so larger scales are tried too.
const SCALE_FACTORS: [f32; 3] = [1.0, 1.15, 1.35];
const FEEDBACK_STRIDE: usize = 64;
const REFINEMENTS: usize = 3;

fn storable(scale: f32) -> f32 {
    f16::from_f32(scale.min(f16::MAX.to_f32())).to_f32()
}

fn nearest(value: f32, scale: f32) -> f32 {
    if 2.0 * value.abs() > scale {
        scale.copysign(value)
    } else {
        0.0
    }
}

/// The scale with the least squared error, each weight's error counting by its `importance`.
fn best_scale(weights: &[f32], importance: impl Fn(usize) -> f32) -> f32 {
    let mut sizes: Vec<(f32, f32)> = weights
        .iter()
        .enumerate()
        .map(|(index, weight)| (weight.abs(), importance(index)))
        .collect();
    sizes.sort_unstable_by_key(|size| std::cmp::Reverse(size.0.to_bits()));
    let (mut sum, mut total, mut best) = (0f64, 0f64, (0.0, 0.0));
    for (size, importance) in sizes {
        sum += f64::from(size * importance);
        total += f64::from(importance);
        if sum * sum > best.0 * total {
            best = (sum * sum / total, sum / total);
        }
    }
    storable(best.1 as f32)
}

/// Least-squares scales, with no knowledge of the inputs.
pub fn plain(weights: &[f32], block: usize) -> Vec<f32> {
    weights
        .chunks(block)
        .flat_map(|weights| {
            let scale = best_scale(weights, |_| 1.0);
            weights.iter().map(move |&weight| nearest(weight, scale))
        })
        .collect()
}

pub fn product(left: MatRef<f32>, right: MatRef<f32>) -> Mat<f32> {
    let mut result = Mat::zeros(left.nrows(), right.ncols());
    matmul(&mut result, Accum::Replace, left, right, 1.0, Par::Seq);
    result
}

pub fn flattened(matrix: &Mat<f32>) -> Vec<f32> {
    (0..matrix.ncols())
        .flat_map(|column| matrix.col_as_slice(column))
        .copied()
        .collect()
}

/// Least error in the outputs, for inputs whose second moments are `moments`. `None` if those are not positive definite.
pub fn calibrated(weights: &[f32], moments: &Mat<f32>, block: usize) -> Option<Vec<f32>> {
    let width = moments.nrows();
    let weights = MatRef::from_column_major_slice(weights, width, weights.len() / width).to_owned();
    let mut scales = Mat::from_fn(width / block, weights.ncols(), |group, row| {
        best_scale(
            &weights.col_as_slice(row)[group * block..][..block],
            |index| moments[(group * block + index, group * block + index)],
        )
    });
    let feedback = Feedback::new(moments)?;
    let tries = SCALE_FACTORS.map(|factor| {
        feedback.round(&weights, |input, row| {
            storable(factor * scales[(input / block, row)])
        })
    });
    let mut values = Mat::zeros(width, weights.ncols());
    for row in 0..weights.ncols() {
        let best = (0..tries.len()).min_by(|&a, &b| tries[a].1[row].total_cmp(&tries[b].1[row]))?;
        values
            .col_as_slice_mut(row)
            .copy_from_slice(tries[best].0.col_as_slice(row));
        scales
            .col_as_slice_mut(row)
            .iter_mut()
            .for_each(|scale| *scale = storable(SCALE_FACTORS[best] * *scale));
    }
    for _ in 0..REFINEMENTS {
        refine(&weights, moments, &mut values, &mut scales);
    }
    Some(flattened(&values)).filter(|values| values.iter().all(|value| value.is_finite()))
}

/// Rounds one input at a time, the strongest first, and lets the inputs still to come make up for the error
/// (GPTQ, Frantar et al. 2022, in the form that needs no inverse: LDLQ, Chee et al. 2023).
struct Feedback {
    /// Inputs from the weakest to the strongest.
    order: Vec<usize>,
    /// How an error in the input of each column moves the target of each earlier one.
    spread: Mat<f32>,
    pivots: Vec<f32>,
}

impl Feedback {
    fn new(moments: &Mat<f32>) -> Option<Self> {
        let mut order = Vec::from_iter(0..moments.nrows());
        order.sort_by(|&a, &b| moments[(a, a)].total_cmp(&moments[(b, b)]));
        let factor = Mat::from_fn(order.len(), order.len(), |row, column| {
            moments[(order[row], order[column])]
        })
        .llt(Side::Lower)
        .ok()?;
        let lower = factor.L();
        let spread = Mat::from_fn(order.len(), order.len(), |earlier, later| {
            if later > earlier {
                lower[(later, earlier)] / lower[(earlier, earlier)]
            } else {
                0.0
            }
        });
        Some(Self {
            pivots: (0..order.len())
                .map(|index| lower[(index, index)])
                .collect(),
            order,
            spread,
        })
    }

    /// The rounded weights, and each row's squared error in its outputs.
    fn round(
        &self,
        weights: &Mat<f32>,
        scale: impl Fn(usize, usize) -> f32,
    ) -> (Mat<f32>, Vec<f32>) {
        let (width, rows) = weights.shape();
        let (mut values, mut errors, mut losses) = (
            Mat::zeros(width, rows),
            Mat::<f32>::zeros(width, rows),
            vec![0.0; rows],
        );
        for start in (0..width).step_by(FEEDBACK_STRIDE).rev() {
            let end = width.min(start + FEEDBACK_STRIDE);
            let mut shifts = product(self.spread.get(start..end, end..), errors.get(end.., ..));
            for (row, loss) in losses.iter_mut().enumerate() {
                let shifts = shifts.col_as_slice_mut(row);
                for index in (start..end).rev() {
                    let input = self.order[index];
                    let target = weights[(input, row)] + shifts[index - start];
                    let value = nearest(target, scale(input, row));
                    let error = weights[(input, row)] - value;
                    (values[(input, row)], errors[(index, row)]) = (value, error);
                    *loss += ((target - value) * self.pivots[index]).powi(2);
                    subtract(
                        shifts,
                        &self.spread.col_as_slice(index)[start..index],
                        -error,
                    );
                }
            }
        }
        (values, losses)
    }
}

fn subtract(from: &mut [f32], values: &[f32], factor: f32) {
    from.iter_mut()
        .zip(values)
        .for_each(|(from, value)| *from -= factor * value);
}

/// One pass of coordinate descent: each block's scale, and then each of its codes, moves to where the error is least.
fn refine(weights: &Mat<f32>, moments: &Mat<f32>, values: &mut Mat<f32>, scales: &mut Mat<f32>) {
    let block = weights.nrows() / scales.nrows();
    let mut errors = weights - &*values;
    for (group, inputs) in
        (0..scales.nrows()).map(|group| (group, group * block..(group + 1) * block))
    {
        let mut pulls = product(moments.get(inputs.clone(), ..), errors.as_ref());
        let responses = product(
            moments.get(inputs.clone(), inputs.clone()),
            values.get(inputs.clone(), ..),
        );
        for row in 0..weights.ncols() {
            let (pull, response, own) = (
                pulls.col_as_slice_mut(row),
                responses.col_as_slice(row),
                &mut values.col_as_slice_mut(row)[inputs.clone()],
            );
            let along = |other: &[f32]| own.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
            let (before, refitted) = (
                scales[(group, row)],
                storable(scales[(group, row)] * (1.0 + along(pull) / along(response))),
            );
            if refitted > 0.0 && along(response) > 0.0 {
                subtract(pull, response, refitted / before - 1.0);
                own.iter_mut()
                    .filter(|value| **value != 0.0)
                    .for_each(|value| *value = refitted.copysign(*value));
                scales[(group, row)] = refitted;
            }
            for (index, input) in inputs.clone().enumerate() {
                let value = nearest(
                    own[index] + pull[index] / moments[(input, input)],
                    scales[(group, row)],
                );
                if value != own[index] {
                    subtract(
                        pull,
                        &moments.col_as_slice(input)[inputs.clone()],
                        value - own[index],
                    );
                    own[index] = value;
                }
                errors[(input, row)] = weights[(input, row)] - value;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::TensorType;
    use proptest::prelude::*;
    use rand::Rng;

    /// Weights of 8 rows, and inputs that mostly lie in a few directions, as real ones do.
    fn sample(seed: u64) -> (Vec<f32>, Mat<f32>) {
        let mut rng = crate::seeded::stream(seed, "weights");
        let mut bell = || (0..4).map(|_| rng.random_range(-0.5f32..0.5)).sum::<f32>();
        let inputs = Mat::from_fn(512, 64, |_, _| bell());
        (
            Vec::from_iter((0..8 * 512).map(|_| 0.05 * bell())),
            product(inputs.as_ref(), inputs.transpose()) + Mat::<f32>::identity(512, 512),
        )
    }

    fn output_error(weights: &[f32], values: &[f32], moments: &Mat<f32>) -> f32 {
        let errors = Mat::from_fn(512, 8, |input, row| {
            weights[row * 512 + input] - values[row * 512 + input]
        });
        product(
            errors.transpose(),
            product(moments.as_ref(), errors.as_ref()).as_ref(),
        )
        .diagonal()
        .column_vector()
        .sum()
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(8))]
        #[test]
        fn blocks_decode_to_exactly_the_codes_and_scales_chosen(seed: u64, name in prop::sample::select(vec!["tq2_0", "tq1_0", "q2_0"])) {
            let ((mut weights, moments), kind) = (sample(seed), TensorType::named(name).unwrap());
            weights[..512].fill(0.0);
            for values in [plain(&weights, kind.block()), calibrated(&weights, &moments, kind.block()).unwrap()] {
                prop_assert_eq!(kind.decode(&kind.encode(&values).unwrap()).unwrap(), values);
            }
        }

        #[test]
        fn each_encoder_beats_the_simpler_one(seed: u64) {
            let ((weights, moments), kind) = (sample(seed), TensorType::named("tq2_0").unwrap());
            let encoded = [kind.decode(&kind.encode(&weights).unwrap()).unwrap(), plain(&weights, 256), calibrated(&weights, &moments, 256).unwrap()];
            let [stock, plain, calibrated] = encoded.map(|values| output_error(&weights, &values, &moments));
            prop_assert!(plain < 0.7 * stock && calibrated < 0.5 * plain, "{stock} {plain} {calibrated}");
        }

        #[test]
        fn no_scale_has_less_error_than_the_plain_one(weights in prop::collection::vec(-1f32..1.0, 64), other in 0.01f32..1.0) {
            let error = |values: Vec<f32>| weights.iter().zip(values).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            prop_assert!(error(plain(&weights, 64)) <= error(weights.iter().map(|&weight| nearest(weight, other)).collect()) + 1e-4);
        }
    }
}
