//! Judging measurements: the gate and `pick`.

pub mod baseline;
pub mod figure;
pub mod gate;
pub mod judging;
pub mod pick;
