//! Pure mathematics: divergences, the sketch, intervals and the sequential test.

pub mod bootstrap;
pub mod closeness;
pub mod interval;
mod kernels;
pub mod sequential;
pub mod sketch;

pub use interval::Estimate;
pub use kernels::{NonFiniteLogit, arg_max, likeliest, log_sum_exp};

/// Of at least one value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
