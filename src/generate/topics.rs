//! Routes a query to a topic: naive Bayes over words and their first letters.

use crate::input::prompts::{self, Prompt};
use anyhow::{Context, Result};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Added to every count, so that one word which a topic never used does not rule the topic out.
const SMOOTHING: f64 = 0.3;
/// Words count as one when they start with the same letters. Saved profiles hold such stems.
const STEM_LETTERS: usize = 4;
/// The stem that all numbers share.
const NUMBER_STEM: &str = "0";
/// Only the start of a text is read, so that a long one is routed quickly too.
const MOST_WORDS_READ: usize = 2000;
/// How many words a route gives as its reason.
const MOST_TELLING_WORDS: usize = 4;
/// The parts that the prompts are split into, to test on each a classifier of the others.
const FOLDS: usize = 10;

/// The prompts, each with its topic, that are built into the binary.
pub fn embedded() -> Result<Vec<Prompt>> {
    prompts::parse_json(include_str!("../../corpora/topics.jsonl"))
}

/// Tells a text's topic from its words. Every list of counts has the order of `topics`.
#[derive(Clone, Debug)]
pub struct Classifier {
    pub topics: Vec<String>,
    /// For each stem, in how many of each topic's prompts it stands.
    pub(super) stem_counts: BTreeMap<String, Vec<u32>>,
    /// Those counts summed over all stems.
    pub(super) topic_totals: Vec<u32>,
}

/// The topic that a query was given.
#[derive(Debug, Serialize)]
pub struct Route {
    pub topic: String,
    /// The probability of that topic, if all were equally likely beforehand.
    pub confidence: f64,
    /// The words that spoke most for it.
    pub reason: Vec<String>,
}

/// A word of a query whose stem was seen in training.
struct KnownWord<'a> {
    word: &'a str,
    counts: &'a [u32],
}

impl Classifier {
    /// Learns from prompts that each name their topic as their `category`.
    pub fn train(prompts: &[Prompt]) -> Result<Self> {
        let topics = distinct_topics(prompts)?;
        let mut stem_counts = BTreeMap::new();
        let mut topic_totals = vec![0; topics.len()];
        for (index, topic) in topics.iter().enumerate() {
            for prompt in prompts_about(topic, prompts) {
                for stem in words_by_stem(&prompt.text).into_keys() {
                    let counts = stem_counts
                        .entry(stem)
                        .or_insert_with(|| vec![0; topics.len()]);
                    counts[index] += 1;
                    topic_totals[index] += 1;
                }
            }
        }
        Ok(Self {
            topics,
            stem_counts,
            topic_totals,
        })
    }

    /// Whether it can route: it has topics, and every list of counts has one for each.
    pub fn is_sound(&self) -> bool {
        let covers_topics = |counts: &Vec<u32>| counts.len() == self.topics.len();
        !self.topics.is_empty()
            && covers_topics(&self.topic_totals)
            && self.stem_counts.values().all(covers_topics)
    }

    /// The likeliest topic of `text`. Among equals it is the first.
    pub fn route(&self, text: &str) -> Route {
        let words = self.known_words(text);
        let scores: Vec<f64> = (0..self.topics.len())
            .map(|topic| self.score(&words, topic))
            .collect();
        // `max_by` keeps the last among equals, hence the reversal.
        let best = (0..scores.len())
            .rev()
            .max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
            .unwrap_or(0);
        let total_odds: f64 = scores
            .iter()
            .map(|score| (score - scores[best]).exp())
            .sum();
        Route {
            topic: self.topics[best].clone(),
            confidence: 1.0 / total_odds,
            reason: self.telling_words(&words, best),
        }
    }

    fn known_words<'a>(&'a self, text: &'a str) -> Vec<KnownWord<'a>> {
        let mut known = Vec::new();
        for (stem, word) in words_by_stem(text) {
            if let Some(counts) = self.stem_counts.get(&stem) {
                known.push(KnownWord { word, counts });
            }
        }
        known
    }

    /// The log-likelihood of all the words under one topic.
    fn score(&self, words: &[KnownWord], topic: usize) -> f64 {
        words
            .iter()
            .map(|word| self.log_likelihood(word, topic))
            .sum()
    }

    fn log_likelihood(&self, word: &KnownWord, topic: usize) -> f64 {
        let stems = self.stem_counts.len() as f64;
        let count = f64::from(word.counts[topic]) + SMOOTHING;
        let total = f64::from(self.topic_totals[topic]) + SMOOTHING * stems;
        (count / total).ln()
    }

    /// How much likelier a word is under `topic` than under any other, as a logarithm.
    fn lead(&self, word: &KnownWord, topic: usize) -> f64 {
        let best_rival = (0..self.topics.len())
            .filter(|&rival| rival != topic)
            .map(|rival| self.log_likelihood(word, rival))
            .fold(f64::MIN, f64::max);
        self.log_likelihood(word, topic) - best_rival
    }

    /// The words that speak most for `topic`, strongest first.
    fn telling_words(&self, words: &[KnownWord], topic: usize) -> Vec<String> {
        let mut telling = Vec::new();
        for known in words {
            let lead = self.lead(known, topic);
            if lead > 0.0 {
                telling.push((known.word, lead));
            }
        }
        telling.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        telling.truncate(MOST_TELLING_WORDS);
        telling.into_iter().map(|(word, _)| word.into()).collect()
    }
}

/// The prompts whose category is `topic`.
pub(super) fn prompts_about<'a>(
    topic: &str,
    prompts: &'a [Prompt],
) -> impl Iterator<Item = &'a Prompt> {
    prompts
        .iter()
        .filter(move |prompt| prompt.category.as_deref() == Some(topic))
}

/// The prompts' categories, sorted.
fn distinct_topics(prompts: &[Prompt]) -> Result<Vec<String>> {
    let mut topics = BTreeSet::new();
    for prompt in prompts {
        let topic = prompt.category.clone().with_context(|| {
            format!(
                "prompt {} has no `category`; give every prompt one",
                prompt.id
            )
        })?;
        topics.insert(topic);
    }
    Ok(topics.into_iter().collect())
}

/// Each distinct stem in `text`, with a word that has it. Some punctuation counts as a word.
fn words_by_stem(text: &str) -> BTreeMap<String, &str> {
    crate::pattern!(r"\p{L}+|\p{N}+|[=+^{}()?'.!]")
        .find_iter(text)
        .take(MOST_WORDS_READ)
        .map(|word| (stem(word.as_str()), word.as_str()))
        .collect()
}

fn stem(word: &str) -> String {
    if word.starts_with(char::is_numeric) {
        return NUMBER_STEM.into();
    }
    word.to_lowercase().chars().take(STEM_LETTERS).collect()
}

/// The share of prompts that are routed to their own topic by a classifier that was built without
/// their tenth of the set.
pub fn held_out_accuracy(prompts: &[Prompt]) -> Result<f64> {
    let mut routed_right = 0;
    for fold in 0..FOLDS.min(prompts.len()) {
        let mut held_out = Vec::new();
        let mut training = Vec::new();
        for (index, prompt) in prompts.iter().enumerate() {
            if index % FOLDS == fold {
                held_out.push(prompt);
            } else {
                training.push(prompt.clone());
            }
        }
        let classifier = Classifier::train(&training)?;
        // A set of one prompt leaves nothing to train on.
        if !classifier.is_sound() {
            continue;
        }
        for prompt in held_out {
            let route = classifier.route(&prompt.text);
            if prompt.category == Some(route.topic) {
                routed_right += 1;
            }
        }
    }
    Ok(routed_right as f64 / prompts.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unseen_prompts_are_routed_far_better_than_by_chance() {
        let prompts = embedded().unwrap();
        assert!(held_out_accuracy(&prompts).unwrap() > 0.5);

        let classifier = Classifier::train(&prompts).unwrap();
        let route = classifier.route("Write a Python function that reverses a list");
        assert_eq!(route.topic, "coding");
        assert!((classifier.route("").confidence - 1.0 / 6.0).abs() < 1e-9);
    }
}
