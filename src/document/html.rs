//! A document as one page that needs no network.

use super::plot::{Plot, Size};
use super::{Block, Cell, Document, Offer, SideBySide, Table};
use crate::disk::digest;
use crate::wording::{printable, printable_lines};
use anyhow::Result;

/// How every page starts.
pub const OPENING: &str = "\
    <!doctype html>\n\
    <html lang=\"en\">\n\
    <meta charset=\"utf-8\">\n\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
    <link rel=\"icon\" href=\"data:,\">\n";
const STYLE_SHEET: &str = include_str!("page.css");
/// Sorts, copies, and leads from a point to its row and on to its details. The page reads without.
const SCRIPT: &str = include_str!("page.js");
/// A cell's text may wrap when it has more bytes than this.
const LONGEST_UNWRAPPED_CELL: usize = 40;

/// Text that is safe in an element or a quoted attribute, of HTML or XML.
pub fn escaped(text: &str) -> String {
    let escaped = minijinja::HtmlEscape(&printable_lines(text)).to_string();
    // A slash is harmless, and paths read better with it.
    escaped.replace("&#x2f;", "/")
}

/// The id of a subject's details. Its row and its points carry it too.
pub(super) fn anchor(subject: &str) -> String {
    format!("about-{:.12}", digest::of_bytes(subject))
}

/// The whole page, with its style sheet, script and plots inside it.
pub fn render(document: &Document) -> Result<String> {
    let title = escaped(&document.title);
    let body = blocks(&document.blocks)?;
    Ok(format!(
        "{OPENING}\
         <title>{title}</title>\n\
         <style>\n{STYLE_SHEET}</style>\n\
         <main>\n<h1>{title}</h1>\n{body}</main>\n\
         <script>\n{SCRIPT}</script>\n\
         </html>\n"
    ))
}

fn blocks(blocks: &[Block]) -> Result<String> {
    blocks.iter().map(block).collect()
}

fn block(block: &Block) -> Result<String> {
    Ok(match block {
        Block::Lead(text) => format!("<p class=\"lead\">{}</p>\n", escaped(text)),
        Block::Heading(text) => format!("<h2>{}</h2>\n", escaped(text)),
        Block::Text(text) => format!("<p>{}</p>\n", escaped(text)),
        Block::Note(text) => format!("<p class=\"note\">{}</p>\n", escaped(text)),
        Block::List(items) => list(items),
        Block::Code(text) => code(text),
        Block::Offers(offers) => format!(
            "<ol>\n{}</ol>\n",
            String::from_iter(offers.iter().map(offer))
        ),
        // A browser opens a fold for a link to something inside it.
        Block::Details(subject, inner) => format!(
            "<details>\n<summary>{}</summary>\n<div id=\"{}\">\n{}</div>\n</details>\n",
            escaped(subject),
            anchor(subject),
            blocks(inner)?
        ),
        Block::Table(contents) => table(contents),
        Block::SideBySide(pair) => side_by_side(pair),
        Block::Plot(plot) => figure(plot)?,
        Block::Folded(summary, inner) => format!(
            "<details>\n<summary>{}</summary>\n{}</details>\n",
            escaped(summary),
            blocks(inner)?
        ),
    })
}

fn code(text: &str) -> String {
    format!("<div class=\"code\"><pre>{}</pre></div>\n", escaped(text))
}

fn offer(offer: &Offer) -> String {
    let pasted = offer.code.as_deref().map(code).unwrap_or_default();
    format!("<li><p>{}</p>{pasted}</li>\n", escaped(&offer.text))
}

fn list(items: &[String]) -> String {
    let items: String = items
        .iter()
        .map(|item| format!("<li>{}</li>\n", escaped(item)))
        .collect();
    format!("<ul>\n{items}</ul>\n")
}

fn side_by_side(pair: &SideBySide) -> String {
    let mut columns = String::new();
    for (version, marked) in pair.versions.iter().zip(pair.marked()) {
        // A browser drops a line break that comes straight after the tag, so one is put there.
        columns += &format!(
            "<div><h3>{}</h3><pre>\n{}<mark>{}</mark>{}</pre></div>\n",
            escaped(&version.title),
            escaped(marked.shared),
            escaped(marked.shown_difference()),
            escaped(marked.rest)
        );
    }
    format!(
        "<section class=\"pair\">\n<p>{}</p>\n<p class=\"note\">{}</p>\n{columns}</section>\n",
        escaped(&pair.question),
        escaped(&pair.note)
    )
}

/// The plot is drawn twice, and the style sheet shows the one that suits the screen.
fn figure(plot: &Plot) -> Result<String> {
    let title = escaped(&plot.title);
    let wide = plot.svg(Size::Wide)?;
    let narrow = plot.svg(Size::Narrow)?;
    let caption = escaped(&plot.how_to_read);
    Ok(format!(
        "<figure>\n\
         <h2>{title}</h2>\n\
         <p class=\"readout\" aria-live=\"polite\"></p>\n\
         <div class=\"wide\" role=\"img\" aria-label=\"{title}\">{wide}</div>\n\
         <div class=\"narrow\" role=\"img\" aria-label=\"{title}\">{narrow}</div>\n\
         <figcaption>{caption}</figcaption>\n\
         </figure>\n"
    ))
}

fn table(table: &Table) -> String {
    let classes: Vec<&str> = (0..table.head.len())
        .map(|column| column_class(table, column))
        .collect();

    let mut head = String::new();
    for (name, class) in table.head.iter().zip(&classes) {
        let name = escaped(name).replace('\n', "<br>");
        head += &format!("<th{class}><button>{name}</button></th>");
    }
    let mut body = String::new();
    for row in &table.rows {
        body += &match row.iter().find(|cell| cell.is_subject) {
            Some(subject) => format!("<tr data-about=\"{}\">", anchor(&subject.text)),
            None => "<tr>".into(),
        };
        for (cell, class) in row.iter().zip(&classes) {
            body += &table_cell(cell, class);
        }
        body += "</tr>\n";
    }
    format!(
        "<div class=\"scroll\"><table>\n\
         <thead><tr>{head}</tr></thead>\n\
         <tbody>\n{body}</tbody></table></div>\n"
    )
}

/// The class attribute of a column's cells, with its leading space, or nothing.
fn column_class(table: &Table, column: usize) -> &'static str {
    if table.is_numeric(column) {
        " class=\"number\""
    } else {
        ""
    }
}

fn table_cell(cell: &Cell, column_class: &str) -> String {
    let text = escaped(&printable(&cell.text));
    if let Some(number) = cell.number {
        format!("<td{column_class} data-value=\"{number:e}\">{text}</td>")
    } else if cell.is_subject {
        format!("<td><a href=\"#{}\">{text}</a></td>", anchor(&cell.text))
    } else if cell.shows_quote() {
        format!("<td class=\"quote\"><code>{text}</code></td>")
    } else if cell.text.len() > LONGEST_UNWRAPPED_CELL {
        format!("<td class=\"long\">{text}</td>")
    } else {
        format!("<td{column_class}>{text}</td>")
    }
}
