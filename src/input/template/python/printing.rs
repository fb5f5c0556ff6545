//! Values as Python prints them.

use minijinja::value::{Value, ValueKind};

/// Python's `str`.
pub fn text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.into(),
        None => representation(value),
    }
}

/// Python's `repr`.
pub fn representation(value: &Value) -> String {
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Seq | ValueKind::Iterable => list(value),
        ValueKind::Map => dictionary(value),
        _ => match as_float(value) {
            Some(number) => float(number),
            None => value.to_string(),
        },
    }
}

/// A list's items, or a dictionary's keys.
pub fn members(value: &Value) -> impl Iterator<Item = Value> + use<> {
    value.try_iter().into_iter().flatten()
}

fn list(value: &Value) -> String {
    let items: Vec<String> = members(value).map(|item| representation(&item)).collect();
    format!("[{}]", items.join(", "))
}

fn dictionary(value: &Value) -> String {
    let mut entries = Vec::new();
    for key in members(value) {
        let item = value.get_item(&key).unwrap_or_default();
        let key = representation(&key);
        entries.push(format!("{key}: {}", representation(&item)));
    }
    format!("{{{}}}", entries.join(", "))
}

/// Python takes single quotes, unless double ones save it an escape.
fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let escaped = text
        .replace('\\', r"\\")
        .replace(quote, &format!(r"\{quote}"));
    // Control characters and separators, but for the space.
    let unprintable = crate::pattern!(r"[\p{C}\p{Z}--[ ]]");
    let escaped = unprintable.replace_all(&escaped, |found: &regex::Captures| {
        found[0].chars().map(escape_sequence).collect::<String>()
    });
    format!("{quote}{escaped}{quote}")
}

fn escape_sequence(character: char) -> String {
    let code = u32::from(character);
    match character {
        '\t' => r"\t".into(),
        '\n' => r"\n".into(),
        '\r' => r"\r".into(),
        ..='\u{ff}' => format!(r"\x{code:02x}"),
        ..='\u{ffff}' => format!(r"\u{code:04x}"),
        _ => format!(r"\U{code:08x}"),
    }
}

/// `None` for an integer, and for all that is no number.
fn as_float(value: &Value) -> Option<f64> {
    if !value.is_number() || value.is_integer() {
        return None;
    }
    f64::try_from(value.clone()).ok()
}

/// Rust changes to an exponent at the same sizes, but Python writes it with a sign and two digits.
fn float(number: f64) -> String {
    let shortest = format!("{number:?}").to_lowercase();
    let Some((digits, exponent)) = shortest.split_once('e') else {
        return shortest;
    };
    let exponent: i32 = exponent.parse().unwrap_or(0);
    format!("{digits}e{exponent:+03}")
}
