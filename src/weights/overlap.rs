//! Whether weights were calibrated on the text that they are scored on.

use crate::input::corpus::{Body, Corpus};
use std::collections::{BTreeSet, VecDeque};
use xxhash_rust::xxh3::xxh3_64;

/// Unrelated texts seldom share a run of this many words.
const RUN_WORDS: usize = 12;
/// Fewer shared runs than this may be one stock phrase.
const LEAST_SHARED_RUNS: usize = 12;
/// Of a text with more runs, a sample is kept.
const MOST_RUNS: usize = 16 << 10;
/// In a sample, each shared run stands for many.
const LEAST_SHARED_SAMPLED_RUNS: usize = 3;

const WARNING: &str = "the calibration text overlaps the scoring corpus, which flatters the result \
                       where the scored chunks hold the shared part; calibrate on other text";

/// Hashes of a text's runs of words: enough to recognise it, and too little to read it.
///
/// Importance matrices store them, so the way that they are made must not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint {
    /// The smallest ones.
    pub hashes: BTreeSet<u64>,
}

impl Fingerprint {
    pub fn of(corpus: &Corpus) -> Self {
        Self::of_texts(texts(corpus))
    }

    pub fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hashes = BTreeSet::new();
        for hash in texts.into_iter().flat_map(run_hashes) {
            let is_full = hashes.len() == MOST_RUNS;
            if is_full && hashes.last().is_some_and(|&largest| hash > largest) {
                continue;
            }
            hashes.insert(hash);
            if hashes.len() > MOST_RUNS {
                hashes.pop_last();
            }
        }
        Self { hashes }
    }

    /// A warning, if the text shares long runs of words with the one that is to be scored.
    pub fn warning_if_in(&self, scored: &Corpus) -> Option<String> {
        let least_shared = if self.hashes.len() < MOST_RUNS {
            LEAST_SHARED_RUNS
        } else {
            LEAST_SHARED_SAMPLED_RUNS
        };
        let mut shared = BTreeSet::new();
        for hash in texts(scored).flat_map(run_hashes) {
            if self.hashes.contains(&hash) {
                shared.insert(hash);
            }
            if shared.len() >= least_shared {
                return Some(WARNING.into());
            }
        }
        None
    }
}

/// The plain documents, and what the assistant wrote in the conversations.
fn texts(corpus: &Corpus) -> impl Iterator<Item = &str> {
    corpus.documents.iter().flat_map(|document| {
        let mut texts = Vec::new();
        match &document.body {
            Body::Text(text) => texts.push(text.as_str()),
            Body::Conversation(conversation) => {
                let messages = conversation.messages.iter();
                for message in messages.filter(|message| message.is_from_assistant()) {
                    texts.push(&message.reasoning);
                    texts.push(&message.content);
                }
            }
        }
        texts
    })
}

/// A hash for each run of words, whatever the spaces between them.
fn run_hashes(text: &str) -> impl Iterator<Item = u64> {
    let mut run = VecDeque::new();
    words(text).filter_map(move |word| {
        run.push_back(xxh3_64(word.as_bytes()).to_le_bytes());
        if run.len() < RUN_WORDS {
            return None;
        }
        let hash = xxh3_64(run.make_contiguous().as_flattened());
        run.pop_front();
        Some(hash)
    })
}

/// In scripts that are written without spaces, each character counts as a word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_from_unspaced_script = |character: char| character >= '\u{2e80}';
    text.split_whitespace()
        .flat_map(move |word| word.split_inclusive(is_from_unspaced_script))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weights::calibration;

    fn overlaps(calibration: &str, scored: &str) -> bool {
        let scored = Corpus::of_text("scored", scored.into());
        let fingerprint = Fingerprint::of_texts([calibration]);
        fingerprint.warning_if_in(&scored).is_some()
    }

    fn numbered_words(numbers: std::ops::Range<usize>) -> String {
        numbers.map(|number| format!("w{number} ")).collect()
    }

    #[test]
    fn the_embedded_texts_do_not_overlap() {
        let calibration = calibration::embedded_text();
        assert!(!overlaps(&calibration, &Corpus::embedded().joined()));
        assert!(overlaps(&calibration, &calibration.replace(' ', "\n")));
    }

    #[test]
    fn a_shared_paragraph_counts_and_a_shared_sentence_does_not() {
        let calibration = numbered_words(0..1000);
        assert!(overlaps(&calibration, &numbered_words(960..2000)));
        assert!(!overlaps(&calibration, &numbered_words(985..2000)));
    }

    #[test]
    fn a_long_text_is_recognised_by_a_sample() {
        let calibration = numbered_words(0..100_000);
        assert_eq!(
            Fingerprint::of_texts([&*calibration]).hashes.len(),
            MOST_RUNS
        );
        assert!(overlaps(&calibration, &numbered_words(99_700..101_000)));
    }

    #[test]
    fn text_without_spaces_is_recognised() {
        let characters: String = ('\u{4e00}'..'\u{4e80}').collect();
        assert!(overlaps(&characters, &characters[30..]));
    }
}
