//! The Python REFRACT's environment and report layout, translated at the edge.

mod extra_flags;
mod foreign;
mod layout;

pub use extra_flags::extra_flags;
pub use foreign::Foreign;
pub use layout::{FLOOR_MIN, report};
