//! A document as one page that needs no network.

use super::plot::Size;
use super::{Block, Document, Table};
use crate::wording::{printable, printable_lines};
use anyhow::Result;

/// How every page starts.
pub const OPENING: &str = "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<link rel=\"icon\" href=\"data:,\">\n";

pub fn escaped(text: &str) -> String {
    minijinja::HtmlEscape(&printable_lines(text))
        .to_string()
        .replace("&#x2f;", "/")
}

pub fn render(document: &Document) -> Result<String> {
    let title = escaped(&document.title);
    Ok(format!(
        "{OPENING}<title>{title}</title>\n<style>\n{}</style>\n<main>\n<h1>{title}</h1>\n{}</main>\n<script>\n{}</script>\n</html>\n",
        include_str!("page.css"),
        blocks(&document.blocks)?,
        include_str!("page.js")
    ))
}

fn blocks(all: &[Block]) -> Result<String> {
    all.iter().map(|block| Ok(match block {
        Block::Lead(text) => format!("<p class=\"lead\">{}</p>\n", escaped(text)),
        Block::Heading(text) => format!("<h2>{}</h2>\n", escaped(text)),
        Block::Text(text) => format!("<p>{}</p>\n", escaped(text)),
        Block::Note(text) => format!("<p class=\"note\">{}</p>\n", escaped(text)),
        Block::List(items) => format!("<ul>\n{}</ul>\n", items.iter().map(|item| format!("<li>{}</li>\n", escaped(item))).collect::<String>()),
        Block::Code(text) => format!("<pre>{}</pre>\n", escaped(text)),
        Block::Table(found) => table(found),
        Block::Plot(plot) => format!(
            "<figure>\n<h2>{0}</h2>\n<div class=\"wide\" role=\"img\" aria-label=\"{0}\">{1}</div>\n<div class=\"narrow\" role=\"img\" aria-label=\"{0}\">{2}</div>\n<figcaption>{3}</figcaption>\n</figure>\n",
            escaped(&plot.title), plot.svg(Size::Wide)?, plot.svg(Size::Narrow)?, escaped(&plot.how_to_read)
        ),
        Block::Folded(summary, inner) => format!("<details>\n<summary>{}</summary>\n{}</details>\n", escaped(summary), blocks(inner)?),
    })).collect()
}

fn table(table: &Table) -> String {
    let classes: Vec<&str> = (0..table.head.len())
        .map(|column| {
            if table.is_numeric(column) {
                " class=\"number\""
            } else {
                ""
            }
        })
        .collect();
    let head: String = table
        .head
        .iter()
        .zip(&classes)
        .map(|(name, class)| {
            format!(
                "<th{class}><button>{}</button></th>",
                escaped(name).replace('\n', "<br>")
            )
        })
        .collect();
    let rows = table.rows.iter().map(|row| {
        let cells = row.iter().zip(&classes).map(|(cell, class)| {
            match (cell.number, escaped(&printable(&cell.text))) {
                (Some(number), text) => format!("<td{class} data-value=\"{number:e}\">{text}</td>"),
                (_, text) if cell.quoted && !text.is_empty() => {
                    format!("<td class=\"quote\"><code>{text}</code></td>")
                }
                (_, text) if cell.text.len() > 40 => format!("<td class=\"long\">{text}</td>"),
                (_, text) => format!("<td{class}>{text}</td>"),
            }
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    });
    format!(
        "<div class=\"scroll\"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{}</tbody></table></div>\n",
        rows.collect::<String>()
    )
}
