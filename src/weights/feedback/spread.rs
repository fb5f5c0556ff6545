//! Error feedback along the rows of one tensor, within the blocks of ggml's own types.

use super::{Feedback, steady};
use crate::ggml::Codebook;
use anyhow::Result;
use faer::{Mat, MatRef};

/// What [`steady`] is told. On text of another kind than the calibration's, 3 and 10 gave about the
/// same KLD, and 0.6 a higher one.
const DOUBT: f32 = 6.0;

/// How errors pass from input to input in each window of a tensor's rows.
pub struct Spread {
    windows: Vec<Window>,
    width: usize,
}

struct Window {
    start: usize,
    width: usize,
    feedback: Feedback,
}

impl Spread {
    /// From the moments of each window, summed over so many `uses`. `None` if they are unusable.
    pub fn new(moments: Vec<Mat<f32>>, uses: usize) -> Option<Self> {
        let mut windows = Vec::new();
        let mut start = 0;
        for mut moments in moments {
            steady(&mut moments, uses, DOUBT);
            let width = moments.nrows();
            windows.push(Window {
                start,
                width,
                feedback: Feedback::new(&moments)?,
            });
            start += width;
        }
        Some(Self {
            windows,
            width: start,
        })
    }

    /// The `blocks` that ggml made of whole rows of `values`, with their codes chosen anew.
    pub fn recode(&self, values: &[f32], blocks: &[u8], codebook: &Codebook) -> Result<Vec<u8>> {
        let mut recoding = codebook.recode(blocks)?;
        self.round(values, |value, target| recoding.choose(value, target));
        Ok(recoding.into_blocks())
    }

    /// The squared error in the outputs if whole rows of `values` are replaced by `rounded`.
    pub fn error(&self, values: &[f32], rounded: &[f32]) -> f64 {
        self.round(values, |value, _| rounded[value])
    }

    /// For a value's index and its target, `nearest` gives what to store. Returns the error.
    fn round(&self, values: &[f32], mut nearest: impl FnMut(usize, f32) -> f32) -> f64 {
        let rows = MatRef::from_column_major_slice(values, self.width, values.len() / self.width);
        let mut error = 0.0;
        for window in &self.windows {
            let in_window = rows.subrows(window.start, window.width);
            let rounded = window.feedback.round(in_window, |input, row, target| {
                nearest(row * self.width + window.start + input, target)
            });
            error += rounded.losses.into_iter().map(f64::from).sum::<f64>();
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::TensorType;
    use crate::weights::feedback::product;
    use proptest::prelude::*;
    use rand::Rng;

    const WINDOW: usize = 256;
    const WIDTH: usize = 2 * WINDOW;
    const ROWS: usize = 8;
    const USES: usize = 16384;

    proptest! {
        #![proptest_config(crate::seeded::cases(4))]

        #[test]
        fn feedback_lowers_the_error_of_outputs_on_inputs_that_it_has_not_seen(seed: u64) {
            let mut rng = crate::seeded::stream(seed, "weights");
            let mut random = |rows, columns| {
                Mat::from_fn(rows, columns, |_, _| rng.random_range(-1f32..1.0))
            };
            // Real inputs mostly lie in a few directions.
            let directions = random(WIDTH, 32);
            let mut inputs = |uses| &directions * random(32, uses) + random(WIDTH, uses);
            let seen = inputs(USES);
            let unseen = inputs(256);
            let weights = random(WIDTH * ROWS, 1);
            let values = weights.col_as_slice(0);

            let moments_from = |start| {
                let window = seen.subrows(start, WINDOW);
                product(window, window.transpose())
            };
            let spread = Spread::new(vec![moments_from(0), moments_from(WINDOW)], USES).unwrap();
            for name in ["q2_k", "q3_k", "iq4_xs", "q5_0"] {
                let kind = TensorType::named(name).unwrap();
                let output_error = |blocks: &[u8]| {
                    let rounded = kind.decode(blocks).unwrap();
                    let errors = Mat::from_fn(ROWS, WIDTH, |row, input| {
                        rounded[row * WIDTH + input] - values[row * WIDTH + input]
                    });
                    (errors * &unseen).squared_norm_l2()
                };
                let plain = kind.encode_rows(values, WIDTH, None).unwrap();
                let codebook = Codebook::of(kind).unwrap().unwrap();
                let recoded = spread.recode(values, &plain, &codebook).unwrap();
                prop_assert!(output_error(&recoded) < 0.5 * output_error(&plain), "{name}");
            }
        }
    }
}
