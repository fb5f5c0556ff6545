//! Parsers for the values of flags.

use super::config::with_home;
use super::{Variant, quantity};
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;

/// The largest number of tokens that any flag takes.
pub const MOST_TOKENS: usize = quantity::MAX_TOKENS;

pub fn path(text: &str) -> Result<PathBuf> {
    ensure!(
        !text.is_empty(),
        "the path is empty; name one, or check the variable that should hold it"
    );
    Ok(with_home(text).into())
}

/// An empty spec is refused, since it would stand for the reference itself.
pub fn spec(text: &str) -> Result<Variant> {
    ensure!(
        text.contains(|c: char| c != ',' && !c.is_whitespace()),
        "the spec is empty; write one such as ctk=q8_0,ctv=q8_0, \
         or check the variable that should hold it"
    );
    text.parse()
}

/// A whole number within bounds, which may be written like `4K`.
pub fn whole<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize> {
    match quantity::tokens(text) {
        Ok(number) if (LEAST..=MOST).contains(&number) => Ok(number),
        _ => bail!("it must be a whole number from {LEAST} to {MOST}"),
    }
}
