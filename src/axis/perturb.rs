//! Small seeded changes to a prompt that leave its meaning alone.

use crate::seeded::Rng;
use rand::seq::IndexedRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Typo,
    Case,
    Punctuation,
    Synonym,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Typo, Self::Case, Self::Punctuation, Self::Synonym];

    pub fn name(self) -> &'static str {
        ["typo", "case", "punctuation", "synonym"][self as usize]
    }

    /// Changes one word or mark. `None` if the text has none that this change applies to.
    pub fn apply(self, text: &str, rng: &mut Rng) -> Option<String> {
        let mut options = Vec::new();
        for (at, word) in text.split_word_bound_indices() {
            let is_free_standing = text[at + word.len()..]
                .chars()
                .next()
                .is_none_or(char::is_whitespace);
            let replacement = match self {
                Self::Typo => swapped(word, rng),
                Self::Case => (word.chars().count() > 1).then(|| recased(word)),
                Self::Punctuation => (word.len() < text.len()
                    && ("。，？！、".contains(word)
                        || (".,?!:;".contains(word) && is_free_standing)))
                    .then(String::new),
                Self::Synonym => synonym(word),
            };
            options.extend(
                replacement
                    .filter(|replacement| replacement != word)
                    .map(|replacement| (at..at + word.len(), replacement)),
            );
        }
        let (range, replacement) = options.choose(rng)?;
        Some([&text[..range.start], replacement, &text[range.end..]].concat())
    }
}

/// Swaps two neighbouring letters inside a word.
fn swapped(word: &str, rng: &mut Rng) -> Option<String> {
    let mut letters: Vec<&str> = word.graphemes(true).collect();
    let is_word = letters.len() >= 4
        && letters
            .iter()
            .all(|letter| letter.starts_with(char::is_alphabetic));
    let places: Vec<usize> = (1..letters.len() - 1)
        .filter(|&at| is_word && letters[at] != letters[at + 1])
        .collect();
    let at = *places.choose(rng)?;
    letters.swap(at, at + 1);
    Some(letters.concat())
}

fn recased(word: &str) -> String {
    if word.chars().any(char::is_uppercase) {
        word.to_lowercase()
    } else {
        capitalised(word)
    }
}

fn capitalised(word: &str) -> String {
    word.chars()
        .take(1)
        .flat_map(char::to_uppercase)
        .chain(word.chars().skip(1))
        .collect()
}

fn synonym(word: &str) -> Option<String> {
    let pairs = include_str!("../../corpora/synonyms.txt")
        .lines()
        .filter_map(|line| line.split_once(' '));
    let (_, other) = pairs
        .flat_map(|(a, b)| [(a, b), (b, a)])
        .find(|(listed, _)| listed.eq_ignore_ascii_case(word))?;
    Some(if word.starts_with(char::is_uppercase) {
        capitalised(other)
    } else {
        other.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn numbers_are_never_touched() {
        for change in Change::ALL {
            assert_eq!(
                change.apply("12345 3.25", &mut crate::seeded::stream(1, "")),
                None
            );
        }
        assert_eq!(
            Change::Punctuation
                .apply("你好。", &mut crate::seeded::stream(1, ""))
                .unwrap(),
            "你好"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]
        #[test]
        fn any_text_is_changed_repeatably_or_skipped(text in "(\\PC{0,6}|e\u{301}tude|big|ß\\. |👩‍🔬){0,6}", seed: u64) {
            for change in Change::ALL {
                let twin = change.apply(&text, &mut crate::seeded::stream(seed, ""));
                prop_assert_ne!(twin.as_ref(), Some(&text));
                prop_assert_eq!(twin, change.apply(&text, &mut crate::seeded::stream(seed, "")));
            }
        }
    }
}
