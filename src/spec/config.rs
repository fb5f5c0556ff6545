//! TOML configs. A key is the name of a flag, so the two can never disagree.

use super::hub_name;
use anyhow::{Result, anyhow, bail, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

/// The size limit of a config file.
pub const MAX_BYTES: u64 = 4 << 20;

/// One key of a config, with its values as they would be typed after the flag.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// In lower case, with dashes.
    pub key: String,
    /// The line that the key is on, counted from 1.
    pub line: usize,
    pub values: Vec<String>,
}

/// The entries of a config, in the order of its text.
pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let lines = LineBreaks::of(text);
    let table = DeTable::parse(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        anyhow!("line {}: {}", lines.line_at(start), error.message())
    })?;
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    for (key, value) in table.get_ref() {
        let line = lines.line_at(key.span().start);
        let key = key.get_ref().to_lowercase().replace('_', "-");
        let values = values_as_text(value.get_ref(), &key, line)?;
        let is_new = seen.insert(key.clone());
        ensure!(is_new, "line {line}: `{key}` is given twice; keep one");
        entries.push(Entry { key, line, values });
    }
    Ok(entries)
}

/// The items of a list, or a single value. `key` and `line` are for messages.
fn values_as_text(value: &DeValue, key: &str, line: usize) -> Result<Vec<String>> {
    let items = match value {
        DeValue::Array(items) => items.iter().map(|item| item.get_ref()).collect(),
        single => vec![single],
    };
    let mut texts = Vec::new();
    for item in items {
        let text = match item {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix())?.to_string()
            }
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(is_on) => is_on.to_string(),
            _ => bail!(
                "line {line}: `{key}` must be text, a number, true or false, or a list of those; \
                 a config has no [sections]"
            ),
        };
        texts.push(text);
    }
    Ok(texts)
}

/// Where a text's lines end.
struct LineBreaks {
    offsets: Vec<usize>,
}

impl LineBreaks {
    fn of(text: &str) -> Self {
        let offsets = text.match_indices('\n').map(|(at, _)| at).collect();
        Self { offsets }
    }

    /// The line that holds the byte at `offset`, counted from 1.
    fn line_at(&self, offset: usize) -> usize {
        1 + self.offsets.partition_point(|&at| at < offset)
    }
}

/// A model named in a config: a path is relative to the config's folder.
pub fn anchored_model(model: &str, folder: &Path) -> String {
    if model.starts_with(hub_name::PREFIX) || model.starts_with("ollama:") {
        model.into()
    } else {
        anchored_path(model, folder)
    }
}

/// An importance matrix named in a config: a path, unless it is to be made.
pub fn anchored_imatrix(imatrix: &Path, folder: &Path) -> PathBuf {
    let path = PathBuf::from(anchored_path(&imatrix.to_string_lossy(), folder));
    let is_to_be_made = imatrix.as_os_str() == super::AUTO && !path.is_file();
    if is_to_be_made { imatrix.into() } else { path }
}

/// A path named in a config, which is relative to the config's folder.
pub fn anchored_path(path: &str, folder: &Path) -> String {
    folder.join(with_home(path)).to_string_lossy().into()
}

/// Expands a leading `~/`. No shell does so inside a file or in the middle of a word, and reports
/// shorten the home folder to it.
pub fn with_home(path: &str) -> String {
    match (path.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into(),
        _ => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_case_blind_and_know_their_line() {
        let entries = parse("# note\n\nN_Predict = 1_000\nctk = [\"a\", 0.5]").unwrap();
        let expected = [
            Entry {
                key: "n-predict".into(),
                line: 3,
                values: vec!["1000".into()],
            },
            Entry {
                key: "ctk".into(),
                line: 4,
                values: vec!["a".into(), "0.5".into()],
            },
        ];
        assert_eq!(entries, expected);
    }

    #[test]
    fn faults_name_their_line() {
        for text in [
            "a = 1\nb = ",
            "a = 1\nA = 2",
            "\n[limits]\na = 1",
            &format!("\na = {}", "[".repeat(100_000)),
        ] {
            assert!(parse(text).unwrap_err().to_string().starts_with("line 2"));
        }
    }
}
