//! TOML configs. A key is the name of a flag, so the two can never disagree.

use anyhow::{Result, anyhow, bail};
use std::path::Path;
use toml::de::{DeTable, DeValue};

pub const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// In lower case, with dashes.
    pub key: String,
    pub line: usize,
    pub values: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let table = DeTable::parse(text).map_err(|error| {
        let line = error.span().map_or(1, |span| {
            1 + text
                .bytes()
                .take(span.start)
                .filter(|&byte| byte == b'\n')
                .count()
        });
        anyhow!("line {line}: {}", error.message())
    })?;
    let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut entries: Vec<Entry> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for (key, value) in table.get_ref() {
        let line = 1 + breaks.partition_point(|at| *at < key.span().start);
        let key = key.get_ref().to_lowercase().replace('_', "-");
        let items = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| item.get_ref()).collect(),
            single => vec![single],
        };
        let values = items.into_iter().map(|item| match item {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())?.to_string()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(on) => Ok(on.to_string()),
            _ => bail!("line {line}: `{key}` must be text, a number, true or false, or a list of those; a config has no [sections]"),
        });
        let values = values.collect::<Result<_>>()?;
        anyhow::ensure!(
            seen.insert(key.clone()),
            "line {line}: `{key}` is given twice; keep one"
        );
        entries.push(Entry { key, line, values });
    }
    Ok(entries)
}

/// A model named in a config: a path is relative to the config's folder.
pub fn anchored_model(model: &str, folder: &Path) -> String {
    if model.starts_with("hf:") || model.starts_with("ollama:") {
        model.into()
    } else {
        anchored_path(model, folder)
    }
}

pub fn anchored_path(path: &str, folder: &Path) -> String {
    folder.join(with_home(path)).to_string_lossy().into()
}

/// No shell expands `~` inside a file or in the middle of a word, and reports shorten the home folder to it.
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
        let found: Vec<_> = entries
            .iter()
            .map(|entry| (entry.key.as_str(), entry.line, entry.values.join("|")))
            .collect();
        assert_eq!(
            found,
            [("n-predict", 3, "1000".into()), ("ctk", 4, "a|0.5".into())]
        );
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
