//! Ways in which free answers go wrong, whatever they say: loops, no end, another length of
//! reasoning, another script.

use crate::backend::Answer;
use crate::document::TWO_DECIMALS;
use crate::input::template::{Parted, ThinkingMarkers};
use crate::stats::Estimate;
use crate::stats::interval::multiple;
use regex::RegexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// A loop is an ending that comes this many times over, and covers at least this many tokens.
const LOOP_REPEATS: usize = 3;
const LEAST_LOOP_TOKENS: usize = 24;

/// Chinese and Japanese count as one, since Japanese is written in all three of theirs.
const SCRIPTS: [&str; 12] = [
    r"\p{Latin}",
    r"\p{Han}\p{Hiragana}\p{Katakana}",
    r"\p{Hangul}",
    r"\p{Cyrillic}",
    r"\p{Greek}",
    r"\p{Arabic}",
    r"\p{Hebrew}",
    r"\p{Devanagari}",
    r"\p{Bengali}",
    r"\p{Tamil}",
    r"\p{Thai}",
    r"\p{Georgian}\p{Armenian}\p{Ethiopic}",
];

/// What went wrong in free answers. Fields may be added, with a default, but never renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Degeneration {
    pub answers: usize,
    /// Answers that never end, and close by repeating themselves.
    pub loops: Counts,
    /// Answers that reach the limit on tokens.
    pub unfinished: Counts,
    /// The candidate's answers with a word in a script that neither the prompt nor the reference's
    /// answer has.
    pub script_changes: usize,
    /// The candidate's tokens over the reference's.
    pub length_ratio: Option<Estimate>,
    /// The same for the characters of reasoning. Null if the reference marks none off.
    pub reasoning_ratio: Option<Estimate>,
}

/// One count for each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub reference: usize,
    pub candidate: usize,
}

/// Both sides' free answers to one prompt.
pub struct Answered<'a> {
    /// After the chat template.
    pub prompt: &'a str,
    pub reference: &'a Answer,
    pub candidate: &'a Answer,
}

impl Degeneration {
    pub fn of(pairs: &[Answered], markers: &[ThinkingMarkers]) -> Self {
        let count = |holds: fn(&Answer) -> bool| Counts {
            reference: pairs.iter().filter(|pair| holds(pair.reference)).count(),
            candidate: pairs.iter().filter(|pair| holds(pair.candidate)).count(),
        };
        let reasoning_characters = |prompt: &str, answer: &Answer| {
            Parted::of(&answer.text, prompt, markers)
                .reasoning
                .chars()
                .count()
        };
        Self {
            answers: pairs.len(),
            loops: count(|answer| !answer.ended && ends_in_loop(&answer.tokens)),
            unfinished: count(|answer| !answer.ended),
            script_changes: pairs.iter().filter(|pair| changes_script(pair)).count(),
            length_ratio: ratio(pairs, |_, answer| answer.tokens.len()),
            reasoning_ratio: ratio(pairs, reasoning_characters),
        }
    }

    /// A phrase for each way in which either side went wrong, or in which they surely differ.
    pub fn in_words(&self) -> Vec<String> {
        let answers = self.answers;
        let mut phrases = Vec::new();
        for (what, counts) in [("loops", self.loops), ("never ending", self.unfinished)] {
            if counts != Counts::default() {
                phrases.push(counts.in_words(what, answers));
            }
        }
        if self.script_changes > 0 {
            phrases.push(format!(
                "in another script: {} of {answers}",
                self.script_changes
            ));
        }
        for (what, ratio) in [
            ("answers", self.length_ratio),
            ("reasoning", self.reasoning_ratio),
        ] {
            if let Some(Estimate {
                value,
                ci95: Some([low, high]),
            }) = ratio
                && (low > 1.0 || high < 1.0)
            {
                phrases.push(format!(
                    "length of {what}: {} times the reference's",
                    TWO_DECIMALS(value)
                ));
            }
        }
        phrases
    }
}

impl Counts {
    /// Such as "valid JSON: 19 of 20, now 17".
    pub fn in_words(self, what: &str, total: usize) -> String {
        format!(
            "{what}: {} of {total}, now {}",
            self.reference, self.candidate
        )
    }
}

/// `None` if the reference's total is 0.
fn ratio(pairs: &[Answered], length: impl Fn(&str, &Answer) -> usize) -> Option<Estimate> {
    let mut lengths = Vec::new();
    for pair in pairs {
        let ours = length(pair.prompt, pair.candidate) as f64;
        let theirs = length(pair.prompt, pair.reference) as f64;
        lengths.push((ours, theirs));
    }
    multiple(lengths)
}

fn ends_in_loop(tokens: &[u32]) -> bool {
    (1..=tokens.len() / LOOP_REPEATS).any(|period| {
        let span = (LOOP_REPEATS * period).max(LEAST_LOOP_TOKENS);
        let Some(start) = tokens.len().checked_sub(span) else {
            return false;
        };
        let ending = &tokens[start..];
        ending[period..] == ending[..span - period]
    })
}

/// A single letter is no word: it may be a symbol, such as π.
fn changes_script(pair: &Answered) -> bool {
    static WORDS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(SCRIPTS.map(|script| format!("[{script}]{{2}}"))).expect("they are valid")
    });
    let in_prompt = WORDS.matches(pair.prompt);
    let in_reference = WORDS.matches(&pair.reference.text);
    let mut used = WORDS.matches(&pair.candidate.text).into_iter();
    used.any(|script| !in_prompt.matched(script) && !in_reference.matched(script))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(text: &str, tokens: impl IntoIterator<Item = u32>, ended: bool) -> Answer {
        Answer {
            text: text.into(),
            tokens: tokens.into_iter().collect(),
            ended,
            ..Answer::default()
        }
    }

    fn against(reference: &Answer, candidate: &Answer) -> Degeneration {
        let pair = Answered {
            prompt: "Say it, Иван.",
            reference,
            candidate,
        };
        Degeneration::of(&[pair], &ThinkingMarkers::usual())
    }

    #[test]
    fn a_loop_is_a_long_repeated_ending_of_an_answer_that_never_ends() {
        let sound = answer("", 0..40, true);
        let loops =
            |tokens: Vec<u32>, ended| against(&sound, &answer("", tokens, ended)).loops.candidate;
        let repeating = |period: u32, length| {
            Vec::from_iter((100..110).chain((0..period).cycle().take(length)))
        };

        assert_eq!(loops(repeating(1, 24), false), 1);
        assert_eq!(loops(repeating(20, 65), false), 1);
        assert_eq!(loops(repeating(20, 59), false), 0);
        assert_eq!(loops(repeating(2, 20), false), 0);
        assert_eq!(loops(repeating(1, 24), true), 0);
    }

    #[test]
    fn only_a_word_in_a_script_that_nobody_used_is_a_change() {
        let reference = answer("A circle.", 0..3, true);
        let changes = |text| against(&reference, &answer(text, 0..3, true)).script_changes;
        assert_eq!(changes("A 圆形."), 1);
        assert_eq!(changes("2πr, Иван."), 0);
    }

    #[test]
    fn reasoning_counts_up_to_its_end_or_the_answers() {
        let reference = answer("<think>abc</think>yes", 0..5, true);
        let endless = answer("<think>abcdefghijklm", 0..20, false);
        let found = against(&reference, &endless);
        assert_eq!(found.reasoning_ratio.unwrap().value, 2.0);
        assert_eq!(found.length_ratio.unwrap().value, 4.0);
        assert_eq!(found.in_words(), ["never ending: 0 of 1, now 1"]);

        let plain = answer("yes", 0..2, true);
        assert_eq!(against(&plain, &endless).reasoning_ratio, None);
    }
}
