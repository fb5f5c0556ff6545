//! A few items that cannot be used are skipped and counted. When most cannot, the input is refused.

use anyhow::Result;

#[derive(Default)]
pub struct Unusable {
    count: usize,
    first: Option<String>,
}

impl Unusable {
    /// The error should name the item's place.
    pub fn add(&mut self, error: anyhow::Error) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{error:#}"));
    }

    /// `units` is a plural, such as "conversations".
    pub fn warning_or_error(&self, total: usize, units: &str) -> Result<Option<String>> {
        let Some(first) = &self.first else {
            return Ok(None);
        };
        let count = self.count;
        anyhow::ensure!(
            2 * count <= total,
            "{first} ({count} of {total} {units} cannot be used)"
        );
        Ok(Some(format!(
            "{count} of {total} {units} cannot be used and were skipped; the first is {first}"
        )))
    }
}
