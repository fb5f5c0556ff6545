//! A document's tables and their cells.

use super::numbers::{Format, WHOLE, interval, with_interval};
use crate::stats::Estimate;

/// Rows of cells under one heading for each column.
pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub(super) fn without_empty_columns(head: &[&str], rows: Vec<Vec<Cell>>) -> Self {
        let has_text = |column: usize| rows.iter().any(|row| !row[column].text.is_empty());
        let is_filled: Vec<bool> = (0..head.len()).map(has_text).collect();
        let names = head.iter().map(|name| name.to_string());
        Self {
            head: in_filled_columns(names, &is_filled),
            rows: rows
                .into_iter()
                .map(|row| in_filled_columns(row, &is_filled))
                .collect(),
        }
    }

    /// Whether a column holds any number, and so is aligned to the right.
    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].number.is_some())
    }
}

fn in_filled_columns<T>(row: impl IntoIterator<Item = T>, is_filled: &[bool]) -> Vec<T> {
    let mut kept = Vec::new();
    for (item, &is_filled) in row.into_iter().zip(is_filled) {
        if is_filled {
            kept.push(item);
        }
    }
    kept
}

/// One cell of a table. The default is an empty one, which is what an absent figure gives.
#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    /// The number by which its column is sorted.
    pub number: Option<f64>,
    /// Whether it is a model's or a corpus's text, in which spaces matter.
    pub quoted: bool,
    pub is_subject: bool,
}

impl Cell {
    /// A figure without an interval.
    pub fn number(value: impl Into<Option<f64>>, format: Format) -> Self {
        match value.into() {
            Some(value) => Self::sorted_by(value, format(value)),
            None => Self::default(),
        }
    }

    /// A whole number of things.
    pub fn count(value: usize) -> Self {
        Self::number(value as f64, WHOLE)
    }

    /// A figure with its interval.
    pub fn estimate(estimate: impl Into<Option<Estimate>>, format: Format) -> Self {
        match estimate.into() {
            Some(estimate) => Self::sorted_by(estimate.value, with_interval(estimate, format)),
            None => Self::default(),
        }
    }

    /// An interval alone, which sorts by its lower end.
    pub fn interval(ends: Option<[f64; 2]>, format: Format) -> Self {
        match ends {
            Some([low, high]) => Self::sorted_by(low, interval([low, high], format)),
            None => Self::default(),
        }
    }

    /// A model's or a corpus's text.
    pub fn quote(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            quoted: true,
            ..Self::default()
        }
    }

    /// The name of what its row is about, which the page's plots and details know by that name.
    pub fn subject(name: &str) -> Self {
        Self {
            is_subject: true,
            ..Self::from(name)
        }
    }

    fn sorted_by(number: f64, text: String) -> Self {
        Self {
            text,
            number: Some(number),
            ..Self::default()
        }
    }

    /// Whether there is quoted text to set apart.
    pub(super) fn shows_quote(&self) -> bool {
        self.quoted && !self.text.is_empty()
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self {
            text: text.as_ref().into(),
            ..Self::default()
        }
    }
}
