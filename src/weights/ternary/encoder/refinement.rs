//! Coordinate descent on the error in the outputs, after rounding.

use super::{nearest, storable};
use crate::weights::feedback::{product, subtract_scaled};
use faer::Mat;
use std::ops::Range;

/// One pass: each block's scale, and then each of its codes, moves to where the error is least.
pub fn refine(
    weights: &Mat<f32>,
    moments: &Mat<f32>,
    values: &mut Mat<f32>,
    scales: &mut Mat<f32>,
) {
    let block_length = weights.nrows() / scales.nrows();
    let mut errors = weights - &*values;
    for group in 0..scales.nrows() {
        let inputs = group * block_length..(group + 1) * block_length;
        let mut pulls = product(moments.get(inputs.clone(), ..), errors.as_ref());
        let responses = product(
            moments.get(inputs.clone(), inputs.clone()),
            values.get(inputs.clone(), ..),
        );
        for row in 0..weights.ncols() {
            let mut block = Block {
                values: &mut values.col_as_slice_mut(row)[inputs.clone()],
                scale: &mut scales[(group, row)],
                pull: pulls.col_as_slice_mut(row),
            };
            block.refit_scale(responses.col_as_slice(row));
            block.refit_codes(moments, inputs.clone());
            for (input, value) in inputs.clone().zip(&*block.values) {
                errors[(input, row)] = weights[(input, row)] - value;
            }
        }
    }
}

/// One block of one row.
struct Block<'a> {
    values: &'a mut [f32],
    scale: &'a mut f32,
    /// The moments times the row's errors: the direction in which each value would lower the error.
    /// Every change to the values keeps it up to date.
    pull: &'a mut [f32],
}

impl Block<'_> {
    /// Moves the scale with the codes fixed. `response` is the moments times the block's values.
    fn refit_scale(&mut self, response: &[f32]) {
        let slope = dot(self.values, self.pull);
        let curvature = dot(self.values, response);
        let refitted = storable(*self.scale * (1.0 + slope / curvature));
        if refitted > 0.0 && curvature > 0.0 {
            subtract_scaled(self.pull, response, refitted / *self.scale - 1.0);
            for value in self.values.iter_mut().filter(|value| **value != 0.0) {
                *value = refitted.copysign(*value);
            }
            *self.scale = refitted;
        }
    }

    /// Moves each code in turn, with the scale fixed. `inputs` are those that the block covers.
    fn refit_codes(&mut self, moments: &Mat<f32>, inputs: Range<usize>) {
        for (index, input) in inputs.clone().enumerate() {
            let before = self.values[index];
            let ideal = before + self.pull[index] / moments[(input, input)];
            let value = nearest(ideal, *self.scale);
            if value != before {
                let coupling = &moments.col_as_slice(input)[inputs.clone()];
                subtract_scaled(self.pull, coupling, value - before);
                self.values[index] = value;
            }
        }
    }
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}
