//! The rows of a CSV file, as objects whose values are all text.

use super::{Item, Place};
use anyhow::{Result, anyhow, ensure};
use serde_json::{Map, Value};

/// Spreadsheets use semicolons wherever the comma is the decimal mark. The last of these wins a tie.
const DELIMITERS: [u8; 3] = *b"\t;,";

/// The first line names the columns. Spaces around a cell do not count, and an empty one is absent.
pub fn items(text: &str) -> Result<Vec<Item>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter_of(text))
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let names = reader.headers()?.clone();

    let mut items = Vec::new();
    for row in reader.records() {
        let row = row.map_err(|error| anyhow!("not valid CSV ({error})"))?;
        let line = row.position().map_or(0, |position| position.line());
        let place = Place::Line(line as usize);
        ensure!(
            row.iter().skip(names.len()).all(str::is_empty),
            "{place}: it has more cells than the first line has names; put quotes around a cell \
             that holds the separator"
        );

        let mut fields = Map::new();
        for (name, cell) in names.iter().zip(&row) {
            if !cell.is_empty() {
                fields.insert(name.into(), cell.into());
            }
        }
        if !fields.is_empty() {
            items.push(Item {
                place,
                value: Value::Object(fields),
            });
        }
    }
    Ok(items)
}

fn delimiter_of(text: &str) -> u8 {
    let names = text.trim_start().lines().next().unwrap_or_default();
    let uses = |delimiter: &u8| names.bytes().filter(|byte| byte == delimiter).count();
    DELIMITERS.into_iter().max_by_key(uses).unwrap_or(b',')
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_separator_gives_the_same_rows_with_their_lines() {
        for separator in [",", ";", "\t"] {
            let text = "a|b\n\"1,\n;\"\"\"|\n|\n3 | 4".replace('|', separator);
            let rows = items(&text).unwrap();
            assert_eq!(rows[0].value, json!({ "a": "1,\n;\"" }));
            assert_eq!(rows[1].value, json!({ "a": "3", "b": "4" }));
            assert_eq!(rows[1].place.to_string(), "line 5");
        }
    }

    #[test]
    fn a_cell_without_a_name_is_refused() {
        let error = items("a,b\n1,2,3").unwrap_err();
        assert!(error.to_string().starts_with("line 2: it has more cells"));
    }
}
