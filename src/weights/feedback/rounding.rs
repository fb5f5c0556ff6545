//! Rounds one input at a time, the strongest first, and lets the inputs still to come make up
//! for the error. This is GPTQ (Frantar et al. 2022) in the form that needs no inverse: LDLQ (Chee
//! et al. 2023).

use super::{product, subtract_scaled};
use faer::{Mat, MatRef, Side};

/// How many inputs take the errors of all stronger ones in one matrix product.
const STRIDE: usize = 64;

/// How errors pass from input to input, for one matrix of moments.
pub struct Feedback {
    /// Inputs from the weakest to the strongest. An input's place here is its rank.
    order: Vec<usize>,
    /// By rank: how an error in the input of each column moves the target of each weaker one.
    spread: Mat<f32>,
    /// By rank: how much a miss of the target shows in the outputs.
    pivots: Vec<f32>,
}

/// The result of one try at rounding.
pub struct Rounded {
    pub values: Mat<f32>,
    /// Each row's squared error in its outputs.
    pub losses: Vec<f32>,
}

impl Feedback {
    /// `None` if `moments` is not positive definite.
    pub fn new(moments: &Mat<f32>) -> Option<Self> {
        let width = moments.nrows();
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| moments[(a, a)].total_cmp(&moments[(b, b)]));

        let by_rank = |row: usize, column: usize| moments[(order[row], order[column])];
        let factored = Mat::from_fn(width, width, by_rank).llt(Side::Lower).ok()?;
        let lower = factored.L();
        let spread = Mat::from_fn(width, width, |weaker, stronger| {
            if stronger > weaker {
                lower[(stronger, weaker)] / lower[(weaker, weaker)]
            } else {
                0.0
            }
        });
        let pivots = (0..width).map(|rank| lower[(rank, rank)]).collect();
        Some(Self {
            order,
            spread,
            pivots,
        })
    }

    /// Rounds `weights`. For an input, a row and a target, `nearest` gives the value to store.
    pub fn round(
        &self,
        weights: MatRef<f32>,
        mut nearest: impl FnMut(usize, usize, f32) -> f32,
    ) -> Rounded {
        let (width, rows) = weights.shape();
        let mut values = Mat::zeros(width, rows);
        let mut errors_by_rank = Mat::<f32>::zeros(width, rows);
        let mut losses = vec![0.0; rows];

        for start in (0..width).step_by(STRIDE).rev() {
            let end = width.min(start + STRIDE);
            let errors_so_far = errors_by_rank.get(end.., ..);
            let mut shifts = product(self.spread.get(start..end, end..), errors_so_far);
            for (row, loss) in losses.iter_mut().enumerate() {
                let shifts = shifts.col_as_slice_mut(row);
                for rank in (start..end).rev() {
                    let input = self.order[rank];
                    let target = weights[(input, row)] + shifts[rank - start];
                    let value = nearest(input, row, target);
                    let error = weights[(input, row)] - value;
                    values[(input, row)] = value;
                    errors_by_rank[(rank, row)] = error;
                    *loss += ((target - value) * self.pivots[rank]).powi(2);

                    let spread_in_stride = &self.spread.col_as_slice(rank)[start..rank];
                    subtract_scaled(shifts, spread_in_stride, -error);
                }
            }
        }
        Rounded { values, losses }
    }
}
