//! Judging measurements: the gate, and whether runs repeat.

mod baseline;
mod check;
mod criterion;
mod judging;
pub mod rivals;
mod rules;
pub mod spread;
#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub use criterion::Criterion;
pub use judging::{Purpose, judged};
pub use rules::{Limit, Rules};
