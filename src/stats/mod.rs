//! Pure mathematics: divergences, the sketch, intervals and the sequential test.

pub mod bootstrap;
pub mod interval;
mod kernels;
pub mod sequential;
pub mod sketch;

pub use interval::Estimate;
pub use kernels::{NonFiniteLogit, arg_max, log_sum_exp};
