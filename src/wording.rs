//! Numbers, sizes and foreign text as they are shown to people, in messages and reports alike.

use regex::Regex;
use std::ops::Range;
use std::path::Path;

/// Each unit with its bytes, largest first.
const SIZE_UNITS: [(&str, u64); 4] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
];
/// The magnitudes that are shown without an exponent.
const PLAIN_MAGNITUDES: Range<f64> = 1e-6..1e7;
/// A longer line from another program is cut, so that it cannot flood a message.
const QUOTED_LINE_CHARACTERS: usize = 300;

/// A size to three digits, such as `258 MiB`.
pub fn size(bytes: u64) -> String {
    for (unit, unit_bytes) in SIZE_UNITS {
        if bytes >= unit_bytes {
            let number = significant(bytes as f64 / unit_bytes as f64, 3);
            return format!("{number} {unit}");
        }
    }
    format!("{bytes} B")
}

/// `value` to that many significant digits, in scientific notation only when tiny or huge.
pub fn significant(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    if !PLAIN_MAGNITUDES.contains(&value.abs()) {
        return format!("{value:.*e}", digits - 1);
    }
    let exponent = value.abs().log10().floor() as i32;
    let decimals = (digits as i32 - 1 - exponent).max(0) as usize;
    format!("{value:.decimals$}")
}

/// A number with its noun, such as `1 chunk` or `2 chunks`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// With a capital first letter.
pub fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    let initial = characters.next().into_iter().flat_map(char::to_uppercase);
    initial.chain(characters).collect()
}

/// One line of text that cannot steer a terminal or reorder what surrounds it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn is_unprintable(character: char) -> bool {
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_noncharacter = matches!(character, '\u{fffe}' | '\u{ffff}');
    character.is_control() || breaks_line || sets_direction || is_noncharacter
}

/// As [`printable`], but line breaks and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let lines: Vec<String> = text.split('\n').map(printable_with_tabs).collect();
    lines.join("\n")
}

fn printable_with_tabs(line: &str) -> String {
    let cells: Vec<String> = line.split('\t').map(printable).collect();
    cells.join("\t")
}

/// `text` in at most that many characters, the last of which is `…` if it was cut.
pub fn shortened(text: &str, characters: usize) -> String {
    if text.chars().count() <= characters {
        return text.into();
    }
    let mut start: String = text.chars().take(characters.saturating_sub(1)).collect();
    start.push('…');
    start
}

/// The longest text that both start with.
pub fn common_start<'a>(text: &'a str, other: &str) -> &'a str {
    let alike = text.chars().zip(other.chars()).take_while(|(a, b)| a == b);
    &text[..alike.map(|(character, _)| character.len_utf8()).sum()]
}

/// The last `lines` lines that are not blank, for quoting a program's output.
pub fn last_lines(text: &str, lines: usize) -> String {
    let filled: Vec<&str> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let first = filled.len().saturating_sub(lines);
    let quoted: Vec<String> = filled[first..]
        .iter()
        .map(|line| shortened(line, QUOTED_LINE_CHARACTERS))
        .collect();
    quoted.join("\n")
}

/// Words as a shell would need them typed.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let typed: Vec<String> = words
        .into_iter()
        .map(|word| shell_word(word.as_ref()))
        .collect();
    typed.join(" ")
}

fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,%+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    match shlex::try_quote(word) {
        Ok(quoted) => quoted.into(),
        // It holds a NUL, which no shell can pass on.
        Err(_) => printable(word),
    }
}

/// `text` with `~` for the home folder. Reports are published, so they do not spell it out.
pub fn without_home(text: &str) -> String {
    match home_at_start_of_path() {
        Some(pattern) => pattern.replace_all(text, "$1~/").into(),
        None => text.into(),
    }
}

/// Matches the home folder, and captures the character before it.
/// `None` if there is no home folder, or it is the root, which starts every path.
fn home_at_start_of_path() -> Option<Regex> {
    let home = dirs::home_dir().filter(|home| home.parent().is_some())?;
    let home = regex::escape(&home.to_string_lossy());
    Regex::new(&format!(r#"(^|[\s='",(]){home}/"#)).ok()
}

/// The last part of a path, or all of it if it has no such part.
pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.to_string_lossy().into()
}

/// "did you mean ...?" for a near miss, else the choices.
pub fn suggestion(typed: &str, known: &[&str]) -> String {
    let edits_to = |name: &str| strsim::damerau_levenshtein(typed, name);
    let most_edits = 1 + typed.len() / 3;
    match known.iter().min_by_key(|name| edits_to(name)) {
        Some(nearest) if edits_to(nearest) <= most_edits => format!("did you mean `{nearest}`?"),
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
