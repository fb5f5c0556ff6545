//! A few items that cannot be used are skipped and counted. When most cannot, the input is refused.

use anyhow::{Result, ensure};

/// The items of one input that had to be skipped.
#[derive(Default)]
pub struct Unusable {
    count: usize,
    first_error: Option<String>,
}

impl Unusable {
    /// Counts one item. The error should name the item's place.
    pub fn add(&mut self, error: anyhow::Error) {
        self.count += 1;
        if self.first_error.is_none() {
            self.first_error = Some(format!("{error:#}"));
        }
    }

    /// A warning if any of the `total` items were skipped, or an error if more than half were.
    ///
    /// `units` is a plural, such as "conversations".
    pub fn warning_or_error(&self, total: usize, units: &str) -> Result<Option<String>> {
        let Some(first) = &self.first_error else {
            return Ok(None);
        };
        let count = self.count;
        ensure!(
            2 * count <= total,
            "{first} ({count} of {total} {units} cannot be used)"
        );
        Ok(Some(format!(
            "{count} of {total} {units} cannot be used and were skipped; the first is {first}"
        )))
    }
}
