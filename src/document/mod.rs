//! What a report says, apart from how a format shows it. All text here is plain text.

use plot::Plot;
mod draw;
pub mod frame;
pub mod html;
pub mod markdown;
pub mod plot;
pub mod terminal;

use crate::stats::Estimate;
use crate::wording::significant;

pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// The conclusion.
    Lead(String),
    Heading(String),
    Text(String),
    /// Small print.
    Note(String),
    List(Vec<String>),
    Code(String),
    Table(Table),
    Plot(Plot),
    Folded(String, Vec<Block>),
}

impl Block {
    pub fn titled_list(title: &str, items: Vec<String>) -> Vec<Self> {
        if items.is_empty() {
            Vec::new()
        } else {
            vec![Self::Heading(title.into()), Self::List(items)]
        }
    }

    /// Without the columns that are empty in every row. A line break in a heading is for narrow formats.
    pub fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let rows: Vec<Vec<Cell>> = rows.into_iter().collect();
        let filled: Vec<bool> = (0..head.len())
            .map(|column| rows.iter().any(|row| !row[column].text.is_empty()))
            .collect();
        fn kept<T>(items: impl IntoIterator<Item = T>, filled: &[bool]) -> Vec<T> {
            items
                .into_iter()
                .zip(filled)
                .filter(|(_, filled)| **filled)
                .map(|(item, _)| item)
                .collect()
        }
        Self::Table(Table {
            head: kept(head.iter().map(|name| name.to_string()), &filled),
            rows: rows.into_iter().map(|row| kept(row, &filled)).collect(),
        })
    }
}

pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].number.is_some())
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    /// What it sorts by.
    pub number: Option<f64>,
    /// A model's or a corpus's text, in which spaces matter.
    pub quoted: bool,
}

/// How a kind of figure is written.
pub type Format = fn(f64) -> String;
pub const TWO_DIGITS: Format = |value| significant(value, 2);
pub const THREE_DIGITS: Format = |value| significant(value, 3);
pub const FIVE_DIGITS: Format = |value| significant(value, 5);
pub const ONE_DECIMAL: Format = |value| format!("{value:.1}");
pub const TWO_DECIMALS: Format = |value| format!("{value:.2}");
pub const WHOLE: Format = |value| format!("{value:.0}");
pub const BYTES: Format = |value| crate::wording::size(value as u64);

pub fn interval(ends: [f64; 2], format: Format) -> String {
    format!("{} to {}", format(ends[0]), format(ends[1]))
}

pub fn with_interval(estimate: Estimate, format: Format) -> String {
    let ends = estimate
        .ci95
        .filter(|[low, high]| low < high)
        .map(|ends| format!(" ({})", interval(ends, format)));
    format(estimate.value) + &ends.unwrap_or_default()
}

impl Cell {
    pub fn number(value: impl Into<Option<f64>>, format: Format) -> Self {
        value.into().map_or(Self::default(), |value| Self {
            text: format(value),
            number: Some(value),
            quoted: false,
        })
    }

    pub fn count(value: usize) -> Self {
        Self::number(value as f64, WHOLE)
    }

    pub fn estimate(estimate: impl Into<Option<Estimate>>, format: Format) -> Self {
        estimate.into().map_or(Self::default(), |estimate| Self {
            text: with_interval(estimate, format),
            number: Some(estimate.value),
            quoted: false,
        })
    }

    pub fn interval(ends: Option<[f64; 2]>, format: Format) -> Self {
        ends.map_or(Self::default(), |ends| Self {
            text: interval(ends, format),
            number: Some(ends[0]),
            quoted: false,
        })
    }

    pub fn quote(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            number: None,
            quoted: true,
        }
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
