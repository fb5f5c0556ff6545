//! Small seeded changes to a prompt that leave its meaning alone.

use crate::seeded::Rng;
use crate::wording::capitalized;
use rand::seq::IndexedRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use unicode_segmentation::UnicodeSegmentation;

/// Two words to a line, each of which can stand for the other.
const SYNONYMS: &str = include_str!("../../../corpora/synonyms.txt");
/// A typo leaves the first letter alone, and in a shorter word could make another word.
const LEAST_TYPO_LETTERS: usize = 4;

/// A kind of change to a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Typo,
    Case,
    Punctuation,
    Synonym,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Typo, Self::Case, Self::Punctuation, Self::Synonym];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Changes one word or mark. `None` if the text has none that this change applies to.
    pub fn apply(self, text: &str, rng: &mut Rng) -> Option<String> {
        let mut options = Vec::new();
        for (start, word) in text.split_word_bound_indices() {
            let end = start + word.len();
            let replacement = match self {
                Self::Typo => with_swapped_letters(word, rng),
                Self::Case => recased(word),
                Self::Punctuation if word == text => None,
                Self::Punctuation => is_droppable_mark(word, &text[end..]).then(String::new),
                Self::Synonym => synonym(word),
            };
            if let Some(replacement) = replacement
                && replacement != word
            {
                options.push((start..end, replacement));
            }
        }
        let (range, replacement) = options.choose(rng)?;
        Some([&text[..range.start], replacement, &text[range.end..]].concat())
    }
}

/// Swaps two neighbouring letters inside a word.
fn with_swapped_letters(word: &str, rng: &mut Rng) -> Option<String> {
    let mut letters: Vec<&str> = word.graphemes(true).collect();
    let is_word = letters
        .iter()
        .all(|letter| letter.starts_with(char::is_alphabetic));
    if !is_word || letters.len() < LEAST_TYPO_LETTERS {
        return None;
    }
    let mut places = Vec::from_iter(1..letters.len() - 1);
    places.retain(|&at| letters[at] != letters[at + 1]);
    let at = *places.choose(rng)?;
    letters.swap(at, at + 1);
    Some(letters.concat())
}

/// A Latin mark must end a word, so that numbers and addresses stay whole.
fn is_droppable_mark(mark: &str, rest: &str) -> bool {
    let ends_word = rest.chars().next().is_none_or(char::is_whitespace);
    "。，？！、".contains(mark) || (".,?!:;".contains(mark) && ends_word)
}

fn recased(word: &str) -> Option<String> {
    if word.chars().count() < 2 {
        None
    } else if word.chars().any(char::is_uppercase) {
        Some(word.to_lowercase())
    } else {
        Some(capitalized(word))
    }
}

fn synonym(word: &str) -> Option<String> {
    let pairs = SYNONYMS.lines().filter_map(|line| line.split_once(' '));
    let mut both_ways = pairs.flat_map(|(a, b)| [(a, b), (b, a)]);
    let (_, other) = both_ways.find(|(listed, _)| listed.eq_ignore_ascii_case(word))?;
    if word.starts_with(char::is_uppercase) {
        Some(capitalized(other))
    } else {
        Some(other.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    fn changed(change: Change, text: &str, seed: u64) -> Option<String> {
        change.apply(text, &mut seeded::stream(seed, ""))
    }

    #[test]
    fn numbers_are_never_touched() {
        for change in Change::ALL {
            assert_eq!(changed(change, "12345 3.25", 1), None);
        }
    }

    #[test]
    fn a_chinese_mark_needs_no_space_after_it() {
        assert_eq!(
            changed(Change::Punctuation, "你好。再见", 1).unwrap(),
            "你好再见"
        );
    }

    proptest! {
        #![proptest_config(seeded::cases(256))]

        #[test]
        fn any_text_is_changed_repeatably_or_skipped(
            text in "(\\PC{0,6}|e\u{301}tude|big|ß\\. |👩‍🔬){0,6}",
            seed: u64,
        ) {
            for change in Change::ALL {
                let twin = changed(change, &text, seed);
                prop_assert_ne!(twin.as_ref(), Some(&text));
                prop_assert_eq!(twin, changed(change, &text, seed));
            }
        }
    }
}
