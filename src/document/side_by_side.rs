//! Two answers to one question, with the place where they part.

use crate::wording::common_start;

/// What stands for the difference in an answer that has ended.
const END_MARK: &str = "(end)";

pub struct SideBySide {
    pub question: String,
    /// Small print, which may be empty.
    pub note: String,
    pub versions: [Version; 2],
}

pub struct Version {
    pub title: String,
    pub text: String,
}

/// A version's text in three parts.
#[derive(Debug, PartialEq)]
pub struct Marked<'a> {
    pub shared: &'a str,
    /// The first word that the other version does not have there. Empty if this one has ended.
    pub difference: &'a str,
    pub rest: &'a str,
}

impl Marked<'_> {
    /// The difference, or a mark if this version has ended.
    pub fn shown_difference(&self) -> &str {
        match self.difference {
            "" => END_MARK,
            word => word,
        }
    }
}

impl SideBySide {
    pub fn marked(&self) -> [Marked<'_>; 2] {
        let [first, second] = &self.versions;
        let shared = common_start(&first.text, &second.text);
        let is_in_word =
            |version: &Version| version.text[shared.len()..].starts_with(char::is_alphanumeric);
        // A whole word reads better than its last letters. In a script without spaces, a run of
        // letters is no word.
        let mut start = shared.len();
        if is_in_word(first) || is_in_word(second) {
            start = shared
                .trim_end_matches(|letter: char| letter.is_ascii_alphanumeric())
                .len();
        }

        self.versions.each_ref().map(|version| {
            let (shared, own) = version.text.split_at(start);
            let word = crate::pattern!(r"^(?:\s*[[:alnum:]]+|(?s:.))?").find(own);
            let (difference, rest) = own.split_at(word.map_or(0, |word| word.end()));
            Marked {
                shared,
                difference,
                rest,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differences(texts: [&str; 2]) -> [String; 2] {
        let pair = SideBySide {
            question: String::new(),
            note: String::new(),
            versions: texts.map(|text| Version {
                title: String::new(),
                text: text.into(),
            }),
        };
        pair.marked()
            .map(|marked| format!("{}[{}]{}", marked.shared, marked.difference, marked.rest))
    }

    #[test]
    fn the_first_word_that_differs_is_marked() {
        assert_eq!(
            differences(["It is 418.", "It is 42 now."]),
            ["It is [418].", "It is [42] now."]
        );
        assert_eq!(differences(["Yes", "Yes, and"]), ["Yes[]", "Yes[,] and"]);
        assert_eq!(differences(["是圆的", "是方的"]), ["是[圆]的", "是[方]的"]);
    }
}
