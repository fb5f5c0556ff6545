//! The Python REFRACT's flags, environment and report layout, translated at the edge.

mod extra_flags;
mod flags;
mod foreign;
mod layout;
mod rerun;

pub use extra_flags::ExtraFlags;
pub use flags::{LegacyFlags, prepare_for_layout};
pub use foreign::Foreign;
pub use layout::report;
pub use rerun::score_of_rerun;
