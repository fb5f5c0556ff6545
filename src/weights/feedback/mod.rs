//! Rounding with error feedback, for the least error in a product's outputs.
//!
//! It goes by the *moments* of the inputs: the sums of their products, two at a time. In the
//! matrices here each column is one row of weights, as they lie in the file.

mod moments;
mod rounding;
mod spread;
mod steadying;

pub use moments::{Moments, WantedMoments};
pub use rounding::Feedback;
pub use spread::Spread;
pub use steadying::{add_to_diagonal, steady};

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

pub fn subtract_scaled(from: &mut [f32], values: &[f32], factor: f32) {
    for (from, value) in from.iter_mut().zip(values) {
        *from -= factor * value;
    }
}

/// A matrix product on the calling thread: it is the rows that are spread over the threads.
pub fn product(left: MatRef<f32>, right: MatRef<f32>) -> Mat<f32> {
    let mut result = Mat::zeros(left.nrows(), right.ncols());
    matmul(&mut result, Accum::Replace, left, right, 1.0, Par::Seq);
    result
}
