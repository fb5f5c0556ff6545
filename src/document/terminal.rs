//! A document as text for a terminal or a log.

use super::{Block, Document, Offer, Table, separated};
use crate::wording::{printable, printable_lines};
use comfy_table::{CellAlignment, TableComponent, presets};
use console::style;

/// Text is wrapped to the terminal's width, but within these bounds, at which it still reads well.
const LEAST_WIDTH: usize = 40;
const MOST_WIDTH: usize = 100;
/// Aligns a list item's later lines with the text after its dash.
const ITEM_INDENT: &str = "  ";
const OFFER_INDENT: &str = "   ";

/// The document without its title, plots and folded blocks. Colour is on only in a terminal, and
/// not under `NO_COLOR`.
pub fn render(document: &Document) -> String {
    separated(document.blocks.iter().filter_map(block))
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Lead(text) => style(wrapped(text, "")).bold().to_string(),
        Block::Heading(text) => style(printable(text)).bold().to_string(),
        Block::Text(text) => wrapped(text, ""),
        Block::Note(text) => style(wrapped(text, "")).dim().to_string(),
        Block::List(items) => {
            let items: Vec<String> = items.iter().map(|item| list_item(item)).collect();
            items.join("\n")
        }
        Block::Code(text) => printable_lines(text),
        Block::Table(table) => grid(table),
        Block::Offers(offers) => Vec::from_iter((1..).zip(offers).map(offer)).join("\n"),
        Block::SideBySide(_) | Block::Plot(_) | Block::Folded(..) | Block::Details(..) => {
            return None;
        }
    })
}

fn offer((number, offer): (usize, &Offer)) -> String {
    let mut text = format!("{number}. {}", wrapped(&offer.text, OFFER_INDENT));
    if let Some(code) = &offer.code {
        // Any other line break lies inside a quoted word.
        let indented = printable_lines(code).replacen("&&\n", &format!("&&\n{OFFER_INDENT}"), 1);
        text += &format!("\n{OFFER_INDENT}{}", style(indented).cyan());
    }
    text
}

fn list_item(item: &str) -> String {
    // An item of several lines quotes a command or a log, and stays as it is.
    let text = if item.contains('\n') {
        printable_lines(item).replace('\n', &format!("\n{ITEM_INDENT}"))
    } else {
        wrapped(item, ITEM_INDENT)
    };
    format!("- {text}")
}

/// Breaks text at spaces, and starts each line after the first with `indent`.
fn wrapped(text: &str, indent: &str) -> String {
    let width = text_width();
    let has_room =
        |line: &str, word: &str| indent.len() + line.chars().count() + word.chars().count() < width;
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if has_room(line, word) => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{indent}"))
}

/// Text that goes to a file or a pipe is not wrapped.
fn text_width() -> usize {
    match console::Term::stdout().size_checked() {
        Some((_rows, columns)) => usize::from(columns).clamp(LEAST_WIDTH, MOST_WIDTH),
        None => usize::MAX,
    }
}

/// A table with no lines but the one under its headings.
fn grid(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING)
        .set_style(TableComponent::HeaderLines, '-')
        .set_style(TableComponent::MiddleHeaderIntersections, ' ');
    grid.set_header(table.head.iter().map(|name| printable_lines(name)));
    for row in &table.rows {
        grid.add_row(row.iter().map(|cell| printable(&cell.text)));
    }
    for (index, column) in grid.column_iter_mut().enumerate() {
        let left_padding = if index == 0 { 0 } else { 1 };
        column.set_padding((left_padding, 0));
        column.set_cell_alignment(if table.is_numeric(index) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    grid.trim_fmt()
}
