//! Numbers, sizes and foreign text as they are shown to people, in messages and reports alike.

use std::path::Path;

pub fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!(
            "{} {unit}",
            significant(bytes as f64 / (1u64 << shift) as f64, 3)
        ),
        None => format!("{bytes} B"),
    }
}

/// `value` to that many significant digits, in scientific notation only when tiny or huge.
pub fn significant(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    if !(1e-6..1e7).contains(&value.abs()) {
        return format!("{value:.*e}", digits - 1);
    }
    let decimals = digits as i32 - 1 - value.abs().log10().floor() as i32;
    format!("{value:.*}", decimals.max(0) as usize)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// One line of text that cannot steer a terminal or reorder what surrounds it.
pub fn printable(text: &str) -> String {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

/// As [`printable`], but line breaks and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
    };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

pub fn shortened(text: &str, characters: usize) -> String {
    if text.chars().count() <= characters {
        return text.into();
    }
    text.chars()
        .take(characters.saturating_sub(1))
        .chain(['…'])
        .collect()
}

pub fn last_lines(text: &str, lines: usize) -> String {
    let all: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    all[all.len().saturating_sub(lines)..]
        .iter()
        .map(|line| shortened(line, 300))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Words as a shell would need them typed.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| {
        let plain = !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./:=,%+@".contains(c));
        if plain {
            word.to_string()
        } else {
            shlex::try_quote(word).map_or_else(|_| printable(word), Into::into)
        }
    };
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Reports are published, so they do not spell out the home folder.
pub fn without_home(text: &str) -> String {
    match dirs::home_dir().filter(|home| home.parent().is_some()) {
        Some(home) => {
            let at_start_of_path = format!(
                r#"(^|[\s='",(]){}/"#,
                regex::escape(&home.to_string_lossy())
            );
            regex::Regex::new(&at_start_of_path)
                .map_or(text.into(), |home| home.replace_all(text, "$1~/").into())
        }
        None => text.into(),
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into()
}

/// "did you mean ...?" for a near miss, else the choices.
pub fn suggestion(typed: &str, known: &[&str]) -> String {
    match known
        .iter()
        .min_by_key(|name| strsim::damerau_levenshtein(typed, name))
    {
        Some(nearest) if strsim::damerau_levenshtein(typed, nearest) <= 1 + typed.len() / 3 => {
            format!("did you mean `{nearest}`?")
        }
        _ => format!("choose from {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_significant_digits() {
        let shown =
            [0.0, 0.000191, 0.03047, 19.1124, 28610.0, 2.5e-8].map(|value| significant(value, 3));
        assert_eq!(
            shown,
            ["0", "0.000191", "0.0305", "19.1", "28610", "2.50e-8"]
        );
        assert_eq!(size(270_885_920), "258 MiB");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(
            printable("a\u{1b}[2J\n\u{202e}é"),
            "a\\u{1b}[2J\\n\\u{202e}é"
        );
        assert_eq!(printable_lines("a\n\tb\r"), "a\n\tb\\r");
    }

    #[test]
    fn command_lines_split_back_into_their_words() {
        let words = ["refract", "ctk=q4_0,ctv=q4_0", "a b", "$(x)", "it's", ""];
        assert_eq!(shlex::split(&command_line(words)).unwrap(), words);
    }
}
