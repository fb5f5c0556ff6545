//! How figures and their intervals are written.

use crate::stats::Estimate;
use crate::wording::{significant, size};

/// How a kind of figure is written.
pub type Format = fn(f64) -> String;

/// Two significant digits.
pub const TWO_DIGITS: Format = |value| significant(value, 2);
/// Three significant digits.
pub const THREE_DIGITS: Format = |value| significant(value, 3);
/// Five significant digits.
pub const FIVE_DIGITS: Format = |value| significant(value, 5);
pub const ONE_DECIMAL: Format = |value| format!("{value:.1}");
pub const TWO_DECIMALS: Format = |value| format!("{value:.2}");
/// Rounded to a whole number.
pub const WHOLE: Format = |value| format!("{value:.0}");
/// A size with its unit, such as `258 MiB`.
pub const BYTES: Format = |value| size(value as u64);

/// An interval's ends, such as `1.2 to 1.4`.
pub fn interval([low, high]: [f64; 2], format: Format) -> String {
    format!("{} to {}", format(low), format(high))
}

/// A value, followed by its interval if that has any width: `1.3 (1.2 to 1.4)`.
pub fn with_interval(estimate: Estimate, format: Format) -> String {
    let value = format(estimate.value);
    match estimate.ci95 {
        Some([low, high]) if low < high => format!("{value} ({})", interval([low, high], format)),
        _ => value,
    }
}
