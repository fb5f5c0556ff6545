//! Routes a query to a topic: naive Bayes over words and their first letters.

use crate::input::prompts::{self, Prompt};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const SMOOTHING: f64 = 0.3;
const STEM_LETTERS: usize = 4;

pub fn embedded() -> Result<Vec<Prompt>> {
    prompts::parse(include_str!("../../corpora/topics.jsonl"), true)
}

/// Profiles store this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {
    pub topics: Vec<String>,
    /// For each word, in how many of each topic's prompts it stands.
    words: BTreeMap<String, Vec<u32>>,
    /// Those counts summed over all words.
    totals: Vec<u32>,
}

#[derive(Debug, Serialize)]
pub struct Route {
    pub topic: String,
    pub confidence: f64,
    /// The words that spoke most for it.
    pub reason: Vec<String>,
}

/// Each distinct stem, with a word that has it. Every number is one word.
fn words(text: &str) -> BTreeMap<String, &str> {
    let found = crate::pattern!(r"\p{L}+|\p{N}+|[=+^{}()?'.!]")
        .find_iter(text)
        .map(|word| word.as_str())
        .take(2000);
    found
        .map(|word| {
            (
                if word.starts_with(char::is_numeric) {
                    "0".into()
                } else {
                    word.to_lowercase().chars().take(STEM_LETTERS).collect()
                },
                word,
            )
        })
        .collect()
}

impl Classifier {
    pub fn train(prompts: &[Prompt]) -> Result<Self> {
        let categories = prompts.iter().map(|prompt| {
            prompt.category.clone().with_context(|| {
                format!(
                    "prompt {} has no `category`; give every prompt one",
                    prompt.id
                )
            })
        });
        let topics = Vec::from_iter(categories.collect::<Result<BTreeSet<_>>>()?);
        let mut classifier = Self {
            words: BTreeMap::new(),
            totals: vec![0; topics.len()],
            topics,
        };
        for (index, topic) in classifier.topics.iter().enumerate() {
            for stem in prompts
                .iter()
                .filter(|prompt| prompt.category.as_ref() == Some(topic))
                .flat_map(|prompt| words(&prompt.text).into_keys())
            {
                classifier
                    .words
                    .entry(stem)
                    .or_insert(vec![0; classifier.totals.len()])[index] += 1;
                classifier.totals[index] += 1;
            }
        }
        Ok(classifier)
    }

    pub fn is_sound(&self) -> bool {
        !self.topics.is_empty()
            && self
                .words
                .values()
                .chain([&self.totals])
                .all(|counts| counts.len() == self.topics.len())
    }

    pub fn route(&self, text: &str) -> Route {
        let likelihood = |counts: &[u32], topic: usize| {
            ((f64::from(counts[topic]) + SMOOTHING)
                / (f64::from(self.totals[topic]) + SMOOTHING * self.words.len() as f64))
                .ln()
        };
        let known: Vec<_> = words(text)
            .into_iter()
            .filter_map(|(stem, word)| Some((word, self.words.get(&stem)?)))
            .collect();
        let scores: Vec<f64> = (0..self.topics.len())
            .map(|topic| {
                known
                    .iter()
                    .map(|(_, counts)| likelihood(counts, topic))
                    .sum()
            })
            .collect();
        let best = (0..scores.len())
            .rev()
            .max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
            .unwrap_or(0);
        let lead = |counts: &[u32]| {
            likelihood(counts, best)
                - (0..scores.len())
                    .filter(|&topic| topic != best)
                    .map(|topic| likelihood(counts, topic))
                    .fold(f64::MIN, f64::max)
        };
        let mut telling: Vec<_> = known
            .iter()
            .map(|(word, counts)| (lead(counts), *word))
            .filter(|(lead, _)| *lead > 0.0)
            .collect();
        telling.sort_by(|a, b| b.0.total_cmp(&a.0));
        Route {
            topic: self.topics[best].clone(),
            confidence: 1.0
                / scores
                    .iter()
                    .map(|score| (score - scores[best]).exp())
                    .sum::<f64>(),
            reason: telling
                .into_iter()
                .take(4)
                .map(|(_, word)| word.into())
                .collect(),
        }
    }
}

/// The share of prompts that are routed to their own topic by a classifier that was built without their tenth of the set.
pub fn held_out_accuracy(prompts: &[Prompt]) -> Result<f64> {
    let mut right = 0;
    for fold in 0..10.min(prompts.len()) {
        let others: Vec<Prompt> = prompts
            .iter()
            .enumerate()
            .filter(|(index, _)| index % 10 != fold)
            .map(|(_, prompt)| prompt.clone())
            .collect();
        let classifier = Classifier::train(&others)?;
        right += prompts
            .iter()
            .skip(fold)
            .step_by(10)
            .filter(|prompt| {
                classifier.is_sound()
                    && Some(classifier.route(&prompt.text).topic) == prompt.category
            })
            .count();
    }
    Ok(right as f64 / prompts.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unseen_prompts_are_routed_far_better_than_by_chance() {
        let prompts = embedded().unwrap();
        assert!(held_out_accuracy(&prompts).unwrap() > 0.5);
        let classifier = Classifier::train(&prompts).unwrap();
        assert_eq!(
            classifier
                .route("Write a Python function that reverses a list")
                .topic,
            "coding"
        );
        assert!((classifier.route("").confidence - 1.0 / 6.0).abs() < 1e-9);
    }
}
