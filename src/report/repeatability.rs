//! What `repeatability` shows.

use crate::document::{Block, Cell, Document, FIVE_DIGITS, THREE_DIGITS};
use crate::verdict::spread::{Repeatability, Spread};

/// `name` is the candidate's.
pub fn document(repeatability: &Repeatability, name: &str) -> Document {
    let finding = if repeatability.identical {
        "identical figures, so one run is enough here"
    } else {
        "different figures; a difference between variants means nothing below this spread"
    };
    let lead = format!("{} runs of {name} gave {finding}.", repeatability.runs);
    let head = ["Figure", "Least", "Median", "Most", "Standard deviation"];
    let table = Block::table(&head, repeatability.figures.iter().map(row));
    Document {
        title: "Repeatability".into(),
        blocks: vec![Block::Lead(lead), table],
    }
}

fn row(spread: &Spread) -> Vec<Cell> {
    vec![
        Cell::from(spread.figure),
        Cell::number(spread.min, FIVE_DIGITS),
        Cell::number(spread.median, FIVE_DIGITS),
        Cell::number(spread.max, FIVE_DIGITS),
        Cell::number(spread.standard_deviation, THREE_DIGITS),
    ]
}
