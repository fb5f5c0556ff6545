//! The names of a plot's series, in rows above it.

use super::canvas::{Canvas, INK, SOFT};
use super::geometry::{Place, Rect};
use super::series_style::SeriesStyle;
use anyhow::Result;
use plotters::prelude::DrawingBackend;
use plotters::style::text_anchor::HPos;

/// Any further series are only counted.
const MOST_ENTRIES: usize = 12;
const TOP_MARGIN: f64 = 10.0;
const ROW_HEIGHT: f64 = 18.0;
/// From the middle of the last row to the top of the plot.
const BOTTOM_MARGIN: f64 = 20.0;
const SYMBOL_WIDTH: f64 = 14.0;
/// From the start of an entry to the start of its name.
const NAME_INDENT: f64 = 19.0;
/// The room that an entry takes besides its name, up to the start of the next.
const ENTRY_SPACING: f64 = 34.0;

/// One name in a legend.
pub struct Entry {
    pub name: String,
    pub symbol: Symbol,
}

/// What stands before a name.
pub enum Symbol {
    Marker(SeriesStyle),
    GuideLine,
    Nothing,
}

/// Draws the legend at the top of `room`, and returns the height at which the plot can start.
pub fn draw(canvas: &Canvas<impl DrawingBackend>, entries: Vec<Entry>, room: Rect) -> Result<f64> {
    let mut start = Place::new(room.left, room.top + TOP_MARGIN);
    if entries.is_empty() {
        return Ok(start.y);
    }
    for entry in abridged(entries) {
        let name = canvas.fitted(&entry.name, room.width() - 30.0);
        let name_width = canvas.text_width(&name);
        let overflows = start.x + (NAME_INDENT + 1.0) + name_width > room.right;
        if overflows && start.x > room.left {
            start = Place::new(room.left, start.y + ROW_HEIGHT);
        }
        draw_symbol(canvas, entry.symbol, start)?;
        canvas.text(&name, start.moved(NAME_INDENT, 0.0), HPos::Left, INK)?;
        start.x += ENTRY_SPACING + name_width;
    }
    Ok(start.y + BOTTOM_MARGIN)
}

fn abridged(mut entries: Vec<Entry>) -> Vec<Entry> {
    let left_out = entries.len().saturating_sub(MOST_ENTRIES);
    if left_out > 0 {
        entries.truncate(MOST_ENTRIES);
        entries.push(Entry {
            name: format!("and {left_out} more"),
            symbol: Symbol::Nothing,
        });
    }
    entries
}

fn draw_symbol(canvas: &Canvas<impl DrawingBackend>, symbol: Symbol, start: Place) -> Result<()> {
    match symbol {
        Symbol::Marker(style) => style.draw_marker(canvas, start.moved(SYMBOL_WIDTH / 2.0, 0.0)),
        Symbol::GuideLine => canvas.hairline(start, start.moved(SYMBOL_WIDTH, 0.0), SOFT),
        Symbol::Nothing => Ok(()),
    }
}
