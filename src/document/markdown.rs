//! A document as Markdown that pastes into a GitHub comment or a model card. Plots are files of their own.

use super::{Block, Cell, Document};
use crate::wording::{printable, printable_lines};

pub fn render(document: &Document) -> String {
    format!(
        "## {}\n\n{}",
        escaped(&document.title),
        blocks(&document.blocks)
    )
}

fn blocks(all: &[Block]) -> String {
    let parts = all.iter().filter_map(|block| {
        Some(match block {
            Block::Lead(text) => format!("**{}**", escaped(text.trim())),
            Block::Heading(text) => format!("### {}", escaped(text)),
            Block::Text(text) => paragraph(text),
            Block::Note(text) => format!("<sub>{}</sub>", escaped(text)),
            Block::List(items) => items
                .iter()
                .map(|item| format!("- {}", paragraph(item)))
                .collect::<Vec<_>>()
                .join("\n"),
            Block::Code(text) => format!("{0}\n{1}\n{0}", fence(text), printable_lines(text)),
            Block::Table(table) => {
                let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
                let head = line(
                    table
                        .head
                        .iter()
                        .map(|name| escaped(&name.replace('\n', " ")))
                        .collect(),
                );
                let rule = line(
                    (0..table.head.len())
                        .map(|column| {
                            if table.is_numeric(column) {
                                "---:"
                            } else {
                                "---"
                            }
                            .into()
                        })
                        .collect(),
                );
                [head, rule]
                    .into_iter()
                    .chain(
                        table
                            .rows
                            .iter()
                            .map(|row| line(row.iter().map(cell).collect())),
                    )
                    .collect::<Vec<_>>()
                    .join("\n")
            }
            Block::Plot(_) => return None,
            Block::Folded(summary, inner) => format!(
                "<details><summary>{}</summary>\n\n{}\n</details>",
                super::html::escaped(&printable(summary)),
                blocks(inner)
            ),
        })
    });
    parts.map(|part| part + "\n").collect::<Vec<_>>().join("\n")
}

fn cell(cell: &Cell) -> String {
    if cell.quoted && !cell.text.is_empty() {
        format!("<code>{}</code>", escaped(&cell.text))
    } else {
        escaped(&cell.text)
    }
}

fn fence(text: &str) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).fold(2, usize::max) + 1)
}

/// At the start of a line, these would open a list or a rule.
fn paragraph(text: &str) -> String {
    crate::pattern!(r"^(\d*)([-+=.)])")
        .replace(&escaped(text.trim_start()), r"$1\$2")
        .into()
}

/// An underscore inside a word, as in q4_0, is already plain. A joiner keeps GitHub from linking or notifying.
fn escaped(text: &str) -> String {
    let text = printable(text);
    let marked = crate::pattern!(r"[\\`*\[\]|~#$]|\b_+|_+\b|[<>&@]|://|(?i:www)\.").replace_all(
        &text,
        |found: &regex::Captures| match &found[0] {
            "<" => "&lt;".into(),
            ">" => "&gt;".into(),
            "&" => "&amp;".into(),
            link @ ("@" | "://") => format!("{}&#8288;{}", &link[..1], &link[1..]),
            host if host.ends_with('.') => format!("{}&#8288;.", &host[..3]),
            marks => marks
                .chars()
                .flat_map(|mark| ['\\', mark])
                .collect::<String>(),
        },
    );
    marked.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_stays_text_and_type_names_stay_readable() {
        assert_eq!(
            super::escaped("q4_k_m <b>|[a](b) _c_ @d\n"),
            r"q4_k_m &lt;b&gt;\|\[a\](b) \_c\_ @&#8288;d\\n"
        );
        assert_eq!(
            [super::paragraph("1. a"), super::fence("a ```` b")],
            [r"1\. a", "`````"]
        );
    }
}
