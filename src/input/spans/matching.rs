//! How far two texts agree at their starts and at their ends. All lengths are in bytes.

use crate::input::template::MARKER;
use crate::wording::common_start;
use std::ops::Range;

/// The length of the end that both texts share.
fn common_end(text: &str, other: &str) -> usize {
    let from_the_end = text.chars().rev().zip(other.chars().rev());
    from_the_end
        .take_while(|(one, other)| one == other)
        .map(|(one, _)| one.len_utf8())
        .sum()
}

/// What is left of `text` between the start and the end that it shares with `other`.
///
/// `None` if the two are equal.
pub fn difference(text: &str, other: &str) -> Option<Range<usize>> {
    if text == other {
        return None;
    }
    let start = common_start(text, other).len();
    let end = text.len() - common_end(&text[start..], &other[start..]);
    Some(start..end)
}

/// Splits markup into atoms: markers, words and single characters. An atom matches whole or not at
/// all, since two different markers often begin or end alike by chance.
fn atoms(markup: &str) -> Vec<&str> {
    let atom = crate::pattern!(&format!(r"(?s){MARKER}|\w+|."));
    atom.find_iter(markup).map(|found| found.as_str()).collect()
}

/// The length of the first atoms of `markup` with which `text` starts too.
pub fn common_atoms_at_start(text: &str, markup: &str) -> usize {
    let mut rest = text;
    for atom in atoms(markup) {
        let Some(shorter) = rest.strip_prefix(atom) else {
            break;
        };
        rest = shorter;
    }
    text.len() - rest.len()
}

/// The length of the last atoms of `markup` with which `text` ends too.
pub fn common_atoms_at_end(text: &str, markup: &str) -> usize {
    let mut rest = text;
    for atom in atoms(markup).into_iter().rev() {
        let Some(shorter) = rest.strip_suffix(atom) else {
            break;
        };
        rest = shorter;
    }
    text.len() - rest.len()
}
