//! Times work, and prints ratios against their targets.

use anyhow::Result;
use std::time::Instant;

/// What some work gave, and how long it took.
pub struct Timed<T> {
    pub seconds: f64,
    pub value: T,
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Timed<T>> {
    let started = Instant::now();
    let value = work()?;
    let seconds = started.elapsed().as_secs_f64();
    Ok(Timed { seconds, value })
}

/// The bound that a ratio should keep to.
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Prints both figures, their ratio, and whether it meets the target.
pub fn print_ratio(what: &str, numerator: f64, denominator: f64, target: Target) {
    let ratio = numerator / denominator;
    let (goal, is_met) = match target {
        Target::AtLeast(bound) => (format!("at least {bound}"), ratio >= bound),
        Target::AtMost(bound) => (format!("at most {bound}"), ratio <= bound),
    };
    let outcome = if is_met { "met" } else { "MISSED" };
    println!("  {what}: {numerator:.2} / {denominator:.2} = {ratio:.3} ({goal}: {outcome})");
}
