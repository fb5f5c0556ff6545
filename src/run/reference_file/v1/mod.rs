//! Version 1 of the reference file, in types of its own. They may gain fields with a default,
//! and variants. Nothing else about them may change.
//!
//! The record and the sketches are versioned formats themselves. A task's keys and the form of its
//! answers are stored as they are, and say so where they are defined.

mod material;
mod results;

use crate::axis::{Action, Step, kld, needle, perturbation, prompts, task};
use crate::backend;
use crate::model::tokenizer_settings::TokenizerSettings;
use crate::record::Record;
use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The first frame.
#[derive(Serialize, Deserialize)]
pub struct Header {
    /// Of the run that made it, without its candidates.
    pub record: Record,
    pub vocabulary_sha256: String,
    /// GGUF keys with their values as text. `None` in files of protocol 1.
    #[serde(default)]
    pub tokenizer: Option<TokenizerSettings>,
    pub material: material::Material,
    /// In the order of their frames.
    pub entries: Vec<Entry>,
}

/// What was measured, and its number of frames: its sketches, and then one for its result.
#[derive(Serialize, Deserialize)]
pub struct Entry(Work, usize);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Work {
    Keep(Slot),
    Answer(Slot),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Slot {
    Chunk(usize),
    Questions(usize),
    Twins(usize),
    Needles(usize),
    TaskScores(usize),
    TaskAnswers(usize),
}

impl Work {
    fn of(step: &Step) -> Result<Self> {
        let number = step.portion.number;
        Ok(match (step.action, step.portion.kind) {
            (Action::Record, kld::CHUNK) => Self::Keep(Slot::Chunk(number)),
            (Action::Record, prompts::QUESTIONS) => Self::Keep(Slot::Questions(number)),
            (Action::Answer, perturbation::TWINS) => Self::Answer(Slot::Twins(number)),
            (Action::Answer, needle::NEEDLES) => Self::Answer(Slot::Needles(number)),
            (Action::Answer, task::SCORES) => Self::Answer(Slot::TaskScores(number)),
            (Action::Answer, task::ANSWERS) => Self::Answer(Slot::TaskAnswers(number)),
            (_, kind) => bail!("a reference file cannot hold {kind}; leave that axis out"),
        })
    }
}

/// Fails for a step that this version has no entry for.
pub fn check_step(step: &Step) -> Result<()> {
    Work::of(step).map(drop)
}

/// An entry, and where it lies in the file.
pub struct Found<'a> {
    pub entry: &'a Entry,
    /// Its result is in the frame after these.
    pub sketch_frames: Range<usize>,
}

impl Header {
    pub fn find(&self, step: &Step) -> Result<Option<Found<'_>>> {
        let wanted = Work::of(step)?;
        // The sums saturate, since a damaged header may hold any numbers.
        let mut first_frame: usize = 1;
        for entry @ &Entry(work, frames) in &self.entries {
            let next_entry = first_frame.saturating_add(frames);
            // An entry without a frame for its result would be given its neighbour's.
            if work == wanted && frames > 0 {
                return Ok(Some(Found {
                    entry,
                    sketch_frames: first_frame..next_entry - 1,
                }));
            }
            first_frame = next_entry;
        }
        Ok(None)
    }
}

impl Entry {
    pub fn new(step: &Step, sketches: usize) -> Result<Self> {
        Ok(Self(Work::of(step)?, sketches + 1))
    }

    fn slot(&self) -> Slot {
        let Self(Work::Keep(slot) | Work::Answer(slot), _) = self;
        *slot
    }

    /// From its result as the store has it, in JSON.
    pub fn result_for_file(&self, json: &[u8]) -> Result<Vec<u8>> {
        match self.slot() {
            Slot::Chunk(_) => Ok(serde_json::to_vec(&results::Chunk::default())?),
            Slot::Questions(_) | Slot::Twins(_) | Slot::TaskAnswers(_) => {
                converted::<backend::Answer, results::Answer>(json)
            }
            Slot::TaskScores(_) => converted::<backend::Continued, results::Scored>(json),
            Slot::Needles(_) => converted::<backend::Continued, results::Attempt>(json),
        }
    }

    /// From its result as the file has it, in JSON.
    pub fn result_for_store(&self, json: &[u8]) -> Result<Vec<u8>> {
        match self.slot() {
            Slot::Chunk(_) => Ok(serde_json::to_vec(&())?),
            Slot::Questions(_) | Slot::Twins(_) | Slot::TaskAnswers(_) => {
                converted::<results::Answer, backend::Answer>(json)
            }
            Slot::TaskScores(_) => converted::<results::Scored, backend::Continued>(json),
            Slot::Needles(_) => converted::<results::Attempt, backend::Continued>(json),
        }
    }
}

/// Turns a JSON list of one type into one of another.
fn converted<Source: DeserializeOwned, Target: From<Source> + Serialize>(
    json: &[u8],
) -> Result<Vec<u8>> {
    let source: Vec<Source> = serde_json::from_slice(json)?;
    Ok(serde_json::to_vec(&each::<_, Target>(source))?)
}

fn each<Source, Target: From<Source>>(items: Vec<Source>) -> Vec<Target> {
    items.into_iter().map(Target::from).collect()
}
