//! A document as text for a terminal or a log.

use super::{Block, Document, Table};
use crate::wording::{printable, printable_lines};
use comfy_table::{CellAlignment, TableComponent, presets};
use console::style;

const TEXT_WIDTH: usize = 100;

/// Colour is on only in a terminal, and not under `NO_COLOR`.
pub fn render(document: &Document) -> String {
    let parts = document.blocks.iter().filter_map(|block| match block {
        Block::Lead(text) => Some(style(wrapped(text, "")).bold().to_string()),
        Block::Heading(text) => Some(style(printable(text)).bold().to_string()),
        Block::Text(text) => Some(wrapped(text, "")),
        Block::Note(text) => Some(style(wrapped(text, "")).dim().to_string()),
        Block::List(items) => Some(
            items
                .iter()
                .map(|item| format!("- {}", wrapped(item, "  ")))
                .collect::<Vec<_>>()
                .join("\n"),
        ),
        Block::Code(text) => Some(printable_lines(text)),
        Block::Table(table) => Some(grid(table)),
        Block::Plot(_) | Block::Folded(..) => None,
    });
    parts.map(|part| part + "\n").collect::<Vec<_>>().join("\n")
}

/// An item of several lines quotes a command or a log, and stays as it is.
fn wrapped(text: &str, indent: &str) -> String {
    if text.contains('\n') && !indent.is_empty() {
        return printable_lines(text).replace('\n', &format!("\n{indent}"));
    }
    let (width, mut lines) = (
        console::Term::stdout()
            .size_checked()
            .map_or(usize::MAX, |(_, columns)| {
                usize::from(columns).clamp(40, TEXT_WIDTH)
            }),
        Vec::<String>::new(),
    );
    for word in printable(text).split(' ') {
        match lines
            .last_mut()
            .filter(|line| line.chars().count() + word.chars().count() + indent.len() < width)
        {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{indent}"))
}

fn grid(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING)
        .set_style(TableComponent::HeaderLines, '-')
        .set_style(TableComponent::MiddleHeaderIntersections, ' ');
    grid.set_header(table.head.iter().map(|name| printable_lines(name)))
        .add_rows(
            table
                .rows
                .iter()
                .map(|row| row.iter().map(|cell| printable(&cell.text))),
        );
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((u16::from(index > 0), 0));
        column.set_cell_alignment(if table.is_numeric(index) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    grid.trim_fmt()
}
