//! Needle trials: one fact placed in a long text, exact in tokens.

use crate::input::template::Template;
use crate::llama::Vocab;
use crate::seeded;
use crate::spec::settings::NeedleGrid;
use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

/// Tokens that the model may write in answer.
pub const ANSWER_ROOM: usize = 24;
const HAYSTACK_MARK: &str = "\u{f8f1}";
/// How far on the needle may move to stand between two sentences.
const SENTENCE_REACH: usize = 24;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub depth_pct: f64,
    /// The whole prompt, which ends in the opening words of the answer.
    pub tokens: Vec<u32>,
    pub code: String,
    pub answer: Vec<u32>,
}

impl crate::input::distinct::Unit for Trial {
    fn identity(&self) -> String {
        crate::disk::digest::of_tokens(&self.tokens)
    }
}

/// Whether an answer has got as far as a whole number.
pub fn is_answered(text: &str) -> bool {
    crate::pattern!(r"[0-9]([^0-9,]|,[^0-9])").is_match(text)
}

/// The trials of each length, deepest first: each then shares the longest possible start with the one before.
pub fn trials(
    given: Option<&str>,
    vocab: Vocab,
    template: Option<&Template>,
    grid: &NeedleGrid,
    seed: u64,
) -> Result<Vec<Vec<Trial>>> {
    let longest = grid.lengths.iter().copied().max().unwrap_or(0);
    // No tokenizer makes tokens of this many characters on average.
    let start = given.map(|text| text.chars().take(longest * 16).collect::<String>());
    let haystack = vocab.fragment(&start.unwrap_or_else(|| generated(longest, seed)), false)?;
    ensure!(
        haystack.len() >= longest,
        "the haystack holds {} tokens, fewer than the needle length of {longest}; give a longer one, or lower --needle-lengths",
        haystack.len()
    );
    let mut depths = grid.depths_pct.clone();
    depths.sort_by(|a, b| b.total_cmp(a));

    let trial = |length: usize, depth_pct: f64, number: usize| -> Result<Trial> {
        let mut rng = seeded::stream(seed, &format!("needle {length} {depth_pct} {number}"));
        let (vault, code) = (
            pick(VAULTS, &mut rng),
            rng.random_range(100_000..1_000_000).to_string(),
        );
        let question = format!("{HAYSTACK_MARK}\n\nWhat is the secret code of the {vault} vault?");
        let framed = template.map_or(Ok(format!("{question}\n")), |template| {
            template.up_to_answer(&question)
        })?;
        let (before, after) = framed
            .split_once(HAYSTACK_MARK)
            .context("the chat template drops the user's text; use --raw")?;
        let opening = format!("The secret code of the {vault} vault is");
        let (head, tail) = (
            vocab.prompt(before)?,
            vocab.fragment(&format!("{after}{opening}"), true)?,
        );
        let needle = vocab.fragment(&format!(" {opening} {code}."), false)?;
        let room = length.checked_sub(head.len() + needle.len() + tail.len()).with_context(|| {
            format!("a needle length of {length} leaves no room for a haystack; raise --needle-lengths")
        })?;
        // Of the whole context and never earlier, so that a round depth lies just past a micro-batch that can be reused.
        let exact = ((length as f64 * depth_pct / 100.0).round() as usize)
            .saturating_sub(head.len())
            .min(room);
        let after_sentence = (exact.max(1)..=room.min(exact + SENTENCE_REACH))
            .find(|&at| vocab.piece(haystack[at - 1]).ends_with(b"."));
        let at = after_sentence.unwrap_or(exact);
        // The answer's tokens are those that follow the opening words in running text.
        let answer = vocab
            .fragment(&format!("{opening} {code}"), false)?
            .split_off(vocab.fragment(&opening, false)?.len());
        Ok(Trial {
            depth_pct,
            tokens: [&head, &haystack[..at], &needle, &haystack[at..room], &tail].concat(),
            code,
            answer,
        })
    };
    let cells = || {
        depths
            .iter()
            .flat_map(|&depth| (0..grid.trials).map(move |number| (depth, number)))
    };
    grid.lengths
        .iter()
        .map(|&length| {
            cells()
                .map(|(depth, number)| trial(length, depth, number))
                .collect()
        })
        .collect()
}

const VAULTS: &str = "amber|cedar|copper|crimson|falcon|granite|harbor|ivory|lantern|maple|meadow|orchid|raven|silver|thistle|willow";

fn pick<'a>(choices: &'a str, rng: &mut seeded::Rng) -> &'a str {
    choices
        .split('|')
        .collect::<Vec<_>>()
        .choose(rng)
        .copied()
        .unwrap_or(choices)
}

/// Harmless sentences with no digits, at least `words` words of them.
fn generated(words: usize, seed: u64) -> String {
    const SLOTS: [&str; 5] = [
        "Before dawn|After the storm|Late in autumn|On market day|Around noon|During the thaw|Later that week|As the light faded",
        "the miller|a tired courier|the old surveyor|her cousin|the ferry crew|a young teacher|the baker's son|the night porter|two visitors",
        "repaired|counted|painted|carried|inspected|borrowed|sketched|dried|sorted|forgot",
        "the wooden crates|a bundle of maps|the fishing nets|some clay jars|a broken ladder|the spare blankets|the last apples|a heap of rope",
        "near the bridge|behind the school|in the lower field|beside the canal|at the crossroads|under the arches|outside the inn|along the north wall",
    ];
    let mut rng = seeded::stream(seed, "haystack");
    let sentences = (0..words / 8 + 1).map(|number| {
        format!(
            "{}.{}",
            SLOTS.map(|slot| pick(slot, &mut rng)).join(" "),
            if number % 6 == 5 { "\n\n" } else { " " }
        )
    });
    sentences.collect()
}
