//! Needle trials: one fact placed in a long text, exact in tokens.

use super::NeedleGrid;
use crate::disk::digest;
use crate::input::distinct::Unit;
use crate::input::template::Template;
use crate::llama::Vocab;
use crate::seeded;
use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

/// Stands for the haystack while the question goes through the chat template.
const HAYSTACK_MARK: &str = "\u{f8f1}";
/// How far on the needle may move to stand between two sentences.
const SENTENCE_REACH: usize = 24;
/// No tokenizer makes tokens of this many characters on average.
const MOST_CHARACTERS_PER_TOKEN: usize = 16;

/// One needle in one haystack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub depth_pct: f64,
    /// The whole prompt, which ends in the opening words of the answer.
    pub tokens: Vec<u32>,
    /// The number to be found.
    pub code: String,
    /// That number as the tokens that would come next.
    pub answer: Vec<u32>,
}

impl Unit for Trial {
    fn identity(&self) -> String {
        digest::of_tokens(&self.tokens)
    }
}

/// The trials of each length, deepest first: each then shares the longest possible start with the
/// one before. Without a `given` text, the haystack is generated.
pub fn trials(
    given: Option<&str>,
    vocab: Vocab,
    template: Option<&Template>,
    grid: &NeedleGrid,
    seed: u64,
) -> Result<Vec<Vec<Trial>>> {
    let longest = grid.lengths.iter().copied().max().unwrap_or(0);
    let text = match given {
        Some(text) => text
            .chars()
            .take(longest * MOST_CHARACTERS_PER_TOKEN)
            .collect(),
        None => generated_text(longest, seed),
    };
    let haystack = Haystack {
        tokens: vocab.fragment(&text, false)?,
        vocab,
        template,
        seed,
    };
    ensure!(
        haystack.tokens.len() >= longest,
        "the haystack holds {} tokens, fewer than the needle length of {longest}; give a longer \
         one, or lower --needle-lengths",
        haystack.tokens.len()
    );
    let mut deepest_first = grid.depths_pct.clone();
    deepest_first.sort_by(|a, b| b.total_cmp(a));
    let mut by_length = Vec::new();
    for &length in &grid.lengths {
        let mut trials = Vec::new();
        for &depth_pct in &deepest_first {
            for number in 0..grid.trials {
                trials.push(haystack.trial(length, depth_pct, number)?);
            }
        }
        by_length.push(trials);
    }
    Ok(by_length)
}

struct Haystack<'a> {
    tokens: Vec<u32>,
    vocab: Vocab<'a>,
    template: Option<&'a Template>,
    seed: u64,
}

/// The tokens of a prompt on both sides of its haystack.
struct Surroundings {
    head: Vec<u32>,
    tail: Vec<u32>,
}

impl Haystack<'_> {
    fn trial(&self, length: usize, depth_pct: f64, number: usize) -> Result<Trial> {
        let mut rng = seeded::stream(self.seed, &format!("needle {length} {depth_pct} {number}"));
        let vault = pick(VAULTS, &mut rng);
        let code = rng.random_range(100_000..1_000_000).to_string();
        let opening = format!("The secret code of the {vault} vault is");
        let Surroundings { head, tail } = self.surroundings(vault, &opening)?;
        let needle = self.vocab.fragment(&format!(" {opening} {code}."), false)?;

        let taken = head.len() + needle.len() + tail.len();
        let room = length.checked_sub(taken).with_context(|| {
            format!(
                "a needle length of {length} leaves no room for a haystack; raise --needle-lengths"
            )
        })?;
        // Of the whole context and never earlier, so that a round depth lies just past a
        // micro-batch that can be reused.
        let depth = (length as f64 * depth_pct / 100.0).round() as usize;
        let place = self.place_near(depth.saturating_sub(head.len()).min(room), room);
        let (before, after) = self.tokens[..room].split_at(place);
        Ok(Trial {
            depth_pct,
            tokens: [&head, before, &needle, after, &tail].concat(),
            answer: self.answer_tokens(&opening, &code)?,
            code,
        })
    }

    fn surroundings(&self, vault: &str, opening: &str) -> Result<Surroundings> {
        let question = format!("{HAYSTACK_MARK}\n\nWhat is the secret code of the {vault} vault?");
        let prompt = match self.template {
            Some(template) => template.up_to_answer(&question)?,
            None => format!("{question}\n"),
        };
        let (before, after) = prompt
            .split_once(HAYSTACK_MARK)
            .context("the chat template drops the user's text; use --raw")?;
        Ok(Surroundings {
            head: self.vocab.prompt(before)?,
            tail: self.vocab.fragment(&format!("{after}{opening}"), true)?,
        })
    }

    /// The first end of a sentence from `wanted` on, if one is near; else `wanted` itself.
    fn place_near(&self, wanted: usize, room: usize) -> usize {
        let mut near = wanted.max(1)..=room.min(wanted + SENTENCE_REACH);
        let follows_sentence =
            |&place: &usize| self.vocab.piece(self.tokens[place - 1]).ends_with(b".");
        near.find(follows_sentence).unwrap_or(wanted)
    }

    /// Those that follow the opening words in running text.
    fn answer_tokens(&self, opening: &str, code: &str) -> Result<Vec<u32>> {
        let mut sentence = self.vocab.fragment(&format!("{opening} {code}"), false)?;
        let opening_tokens = self.vocab.fragment(opening, false)?.len();
        Ok(sentence.split_off(opening_tokens))
    }
}

const VAULTS: &str = "amber|cedar|copper|crimson|falcon|granite|harbor|ivory|lantern|maple|meadow|\
                      orchid|raven|silver|thistle|willow";

/// The choices for each part of a generated sentence: when, who, did, what and where.
const SENTENCE_PARTS: [&str; 5] = [
    "Before dawn|After the storm|Late in autumn|On market day|Around noon|During the thaw|\
     Later that week|As the light faded",
    "the miller|a tired courier|the old surveyor|her cousin|the ferry crew|a young teacher|\
     the baker's son|the night porter|two visitors",
    "repaired|counted|painted|carried|inspected|borrowed|sketched|dried|sorted|forgot",
    "the wooden crates|a bundle of maps|the fishing nets|some clay jars|a broken ladder|\
     the spare blankets|the last apples|a heap of rope",
    "near the bridge|behind the school|in the lower field|beside the canal|at the crossroads|\
     under the arches|outside the inn|along the north wall",
];
const LEAST_SENTENCE_WORDS: usize = 8;
const PARAGRAPH_SENTENCES: usize = 6;

/// One of the choices, which `|` separates.
fn pick<'a>(choices: &'a str, rng: &mut seeded::Rng) -> &'a str {
    let each: Vec<&str> = choices.split('|').collect();
    each.choose(rng).copied().unwrap_or(choices)
}

/// Harmless sentences with no digits, at least `words` words of them.
fn generated_text(words: usize, seed: u64) -> String {
    let mut rng = seeded::stream(seed, "haystack");
    let mut text = String::new();
    for number in 1..=words / LEAST_SENTENCE_WORDS + 1 {
        text += &SENTENCE_PARTS
            .map(|choices| pick(choices, &mut rng))
            .join(" ");
        text += if number % PARAGRAPH_SENTENCES == 0 {
            ".\n\n"
        } else {
            ". "
        };
    }
    text
}
