//! Pure mathematics: divergences, the sketch, intervals and the sequential test.

pub mod bootstrap;
pub mod closeness;
pub mod interval;
mod kernels;
pub mod paired;
pub mod reverse;
pub mod sequential;
pub mod sketch;

pub use interval::Estimate;
pub use kernels::{NonFiniteLogit, arg_max, likeliest, log_sum_exp};

/// The middle value, or the mean of the middle two. Panics if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let lower = values[(values.len() - 1) / 2];
    let upper = values[values.len() / 2];
    (lower + upper) / 2.0
}
