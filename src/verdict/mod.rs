//! Judging measurements: the gate, `pick` and the Pareto front.

pub mod baseline;
pub mod figure;
pub mod gate;
pub mod pareto;
pub mod pick;
