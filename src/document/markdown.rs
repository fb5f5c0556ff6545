//! A document as Markdown that pastes into a GitHub comment or a model card. Plots are files of
//! their own.

use super::plot::Plot;
use super::{Block, Cell, Document, Offer, SideBySide, Table, html, separated};
use crate::wording::{printable, printable_lines};

/// An invisible character. Inside a mention or an address, it keeps GitHub from notifying or
/// linking.
const WORD_JOINER: &str = "&#8288;";
const SHORTEST_FENCE: usize = 3;

/// The whole document, under a second-level heading.
pub fn render(document: &Document) -> String {
    let title = escaped(&document.title);
    format!("## {title}\n\n{}", blocks(&document.blocks))
}

/// Shows the PNG of a plot, which must lie beside the text.
pub fn image(plot: &Plot) -> String {
    format!("![{}]({}.png)\n", escaped(&plot.title), plot.name)
}

pub fn blocks(blocks: &[Block]) -> String {
    separated(blocks.iter().filter_map(block))
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Lead(text) => format!("**{}**", escaped(text.trim())),
        Block::Heading(text) => format!("### {}", escaped(text)),
        Block::Text(text) => paragraph(text),
        Block::Note(text) => format!("<sub>{}</sub>", escaped(text)),
        Block::List(items) => list(items),
        Block::Code(text) => code(text),
        Block::Offers(offers) => Vec::from_iter((1..).zip(offers).map(offer)).join("\n"),
        Block::Table(contents) => table(contents),
        Block::SideBySide(pair) => side_by_side(pair),
        Block::Plot(_) => return None,
        Block::Folded(summary, inner) | Block::Details(summary, inner) => format!(
            "<details><summary>{}</summary>\n\n{}\n</details>",
            html::escaped(&printable(summary)),
            blocks(inner)
        ),
    })
}

fn code(text: &str) -> String {
    let fence = fence(text);
    format!("{fence}\n{}\n{fence}", printable_lines(text))
}

fn offer((number, offer): (usize, &Offer)) -> String {
    let mut text = paragraph(&offer.text);
    if let Some(pasted) = &offer.code {
        text += &format!("\n{}", code(pasted));
    }
    format!("{number}. {}", text.replace('\n', "\n   "))
}

fn list(items: &[String]) -> String {
    let lines: Vec<String> = items
        .iter()
        .map(|item| format!("- {}", paragraph(item)))
        .collect();
    lines.join("\n")
}

/// Markdown's own tables cannot hold line breaks, so this one is HTML. It stays on one line, since
/// Markdown would start again after a blank one.
fn side_by_side(pair: &SideBySide) -> String {
    let inline = |text: &str| html::escaped(text).replace('\n', "&#10;");
    let mut head = String::new();
    let mut body = String::new();
    for (version, marked) in pair.versions.iter().zip(pair.marked()) {
        head += &format!("<th>{}</th>", inline(&version.title));
        body += &format!(
            "<td><pre>{}<ins><b>{}</b></ins>{}</pre></td>",
            inline(marked.shared),
            inline(marked.shown_difference()),
            inline(marked.rest)
        );
    }
    format!(
        "{}\n\n<sub>{}</sub>\n\n<table><tr>{head}</tr><tr>{body}</tr></table>",
        paragraph(&pair.question),
        escaped(&pair.note)
    )
}

fn table(table: &Table) -> String {
    let heading = |name: &String| escaped(&name.replace('\n', " "));
    let alignment = |column: usize| {
        let rule = if table.is_numeric(column) {
            "---:"
        } else {
            "---"
        };
        rule.to_string()
    };
    let mut lines = vec![
        table_line(table.head.iter().map(heading)),
        table_line((0..table.head.len()).map(alignment)),
    ];
    for row in &table.rows {
        lines.push(table_line(row.iter().map(table_cell)));
    }
    lines.join("\n")
}

fn table_line(cells: impl Iterator<Item = String>) -> String {
    let cells: Vec<String> = cells.collect();
    format!("| {} |", cells.join(" | "))
}

fn table_cell(cell: &Cell) -> String {
    let text = escaped(&cell.text);
    if cell.shows_quote() {
        format!("<code>{text}</code>")
    } else {
        text
    }
}

/// A run of backticks longer than any in the text, so that the text cannot close it.
fn fence(text: &str) -> String {
    let runs = text.split(|c| c != '`');
    let longest_run = runs.map(str::len).max().unwrap_or(0);
    "`".repeat(SHORTEST_FENCE.max(longest_run + 1))
}

/// Escaped text for the start of a line, where some more marks would open a list or a rule.
fn paragraph(text: &str) -> String {
    let text = escaped(text.trim_start());
    let opening_mark = crate::pattern!(r"^(\d*)([-+=.)])");
    opening_mark.replace(&text, r"$1\$2").into()
}

/// Text that shows as it is. An underscore inside a word, as in q4_0, is already plain.
fn escaped(text: &str) -> String {
    let markup = crate::pattern!(r"[\\`*\[\]|~#$]|\b_+|_+\b|[<>&@]|://|(?i:www)\.");
    let text = printable(text);
    let plain = markup.replace_all(&text, |found: &regex::Captures| as_plain_text(&found[0]));
    plain.into()
}

fn as_plain_text(markup: &str) -> String {
    if let Some(www) = markup.strip_suffix('.') {
        return format!("{www}{WORD_JOINER}.");
    }
    match markup {
        "<" => "&lt;".into(),
        ">" => "&gt;".into(),
        "&" => "&amp;".into(),
        "@" => format!("@{WORD_JOINER}"),
        "://" => format!(":{WORD_JOINER}//"),
        marks => marks.chars().flat_map(|mark| ['\\', mark]).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text_and_type_names_stay_readable() {
        assert_eq!(
            escaped("q4_k_m <b>|[a](b) _c_ @d\n"),
            r"q4_k_m &lt;b&gt;\|\[a\](b) \_c\_ @&#8288;d\\n"
        );
        assert_eq!(paragraph("1. a"), r"1\. a");
        assert_eq!(fence("a ```` b"), "`````");
    }
}
