//! What a report says, apart from how a format shows it. All text here is plain text: each format
//! escapes it in its own way.

mod draw;
pub mod frame;
pub mod html;
pub mod markdown;
mod numbers;
pub mod plot;
mod side_by_side;
mod table;
pub mod terminal;

pub use numbers::{
    BYTES, FIVE_DIGITS, Format, ONE_DECIMAL, THREE_DIGITS, TWO_DECIMALS, TWO_DIGITS, WHOLE,
    interval, with_interval,
};
pub use side_by_side::{SideBySide, Version};
pub use table::{Cell, Table};

use plot::Plot;

/// A report that can be rendered for the terminal, as Markdown or as HTML.
pub struct Document {
    /// The terminal leaves it out.
    pub title: String,
    pub blocks: Vec<Block>,
}

/// One part of a document.
pub enum Block {
    /// The conclusion.
    Lead(String),
    Heading(String),
    /// A paragraph.
    Text(String),
    /// Small print.
    Note(String),
    List(Vec<String>),
    /// Text to copy, shown as it is.
    Code(String),
    /// Numbered things to choose from.
    Offers(Vec<Offer>),
    Table(Table),
    /// The terminal leaves it out.
    SideBySide(SideBySide),
    /// Only HTML shows it in place.
    Plot(Plot),
    /// A summary, and blocks that are hidden until it is opened. The terminal leaves both out.
    Folded(String, Vec<Block>),
    /// The same, under the name of a [subject](Cell::subject), whose row and points lead to it.
    Details(String, Vec<Block>),
}

/// One thing to choose.
pub struct Offer {
    pub text: String,
    /// What to paste to have it.
    pub code: Option<String>,
}

impl Block {
    /// A heading and a list, or nothing if there are no items.
    pub fn titled_list(title: &str, items: Vec<String>) -> Vec<Self> {
        if items.is_empty() {
            Vec::new()
        } else {
            vec![Self::Heading(title.into()), Self::List(items)]
        }
    }

    /// A table without the columns that are empty in every row. A line break in a heading is for
    /// narrow formats.
    pub fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let rows = rows.into_iter().collect();
        Self::Table(Table::without_empty_columns(head, rows))
    }
}

/// Ends each rendered block's line, and leaves a blank line between one and the next.
fn separated(blocks: impl Iterator<Item = String>) -> String {
    let blocks: Vec<String> = blocks.map(|block| block + "\n").collect();
    blocks.join("\n")
}
