//! A run's inputs, divided into the slots that are measured and stored as one.

use super::job::Work;
use crate::axis::Material;
use crate::axis::haystack::ANSWER_ROOM;
use crate::backend::native::group_shape;
use crate::backend::programs::base_file;
use crate::backend::{Group, Passage};
use crate::disk::digest;
use crate::input::Question;
use crate::llama::Shape;
use crate::spec::settings::{AxisName, Settings};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

/// Part of the protocol: the number of sequences in a batch changes its logits.
const GROUP_SIZE: usize = 32;
const SKETCH_BYTES: u64 = 3400;
const COMPARISON_BYTES: u64 = 190;

/// Reference files store these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Slot {
    Chunk(usize),
    /// That many chunks from the start, for programs, which run them in one go.
    FirstChunks(usize),
    Questions(usize),
    Twins(usize),
    Needles(usize),
}

impl Slot {
    pub fn chunks(self) -> Range<usize> {
        match self {
            Self::Chunk(index) => index..index + 1,
            Self::FirstChunks(count) => 0..count,
            _ => 0..0,
        }
    }

    pub fn axis(self, settings: &Settings) -> AxisName {
        match self {
            Self::Chunk(_) | Self::FirstChunks(_) => AxisName::Kld,
            Self::Questions(_) if settings.runs(AxisName::Trajectory) => AxisName::Trajectory,
            Self::Questions(_) | Self::Twins(_) => AxisName::Perturbation,
            Self::Needles(_) => AxisName::Needle,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    pub material: Material,
    text: Option<String>,
    pub settings: Settings,
    /// The distinct chunks in a seeded shuffle, so that any start of it is a fair sample.
    pub order: Vec<usize>,
    #[serde(skip)]
    hashes: RefCell<HashMap<Slot, String>>,
}

impl Workload {
    pub fn new(material: Material, text: Option<String>, settings: Settings) -> Self {
        let mut order = Vec::from_iter(0..material.chunks.len());
        order.shuffle(&mut crate::seeded::stream(settings.seed, "chunk order"));
        // A program scores every chunk of its text, equal or not.
        if text.is_none() {
            let is_first = crate::input::distinct::firsts(&material.chunks);
            order.retain(|&index| is_first[index]);
        }
        Self {
            material,
            text,
            settings,
            order,
            hashes: RefCell::default(),
        }
    }

    pub fn question_slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.material.questions.len().div_ceil(GROUP_SIZE)).map(Slot::Questions)
    }

    pub fn twin_slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.material.twins.len().div_ceil(GROUP_SIZE)).map(Slot::Twins)
    }

    pub fn needle_slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.material.needles.len()).map(Slot::Needles)
    }

    pub fn passage(&self, slot: Slot) -> Passage {
        Passage {
            chunks: self.material.chunks[slot.chunks()].to_vec(),
            text: self.text.clone(),
        }
    }

    pub fn group(&self, slot: Slot) -> Group {
        let questions: Vec<Question> = match slot {
            Slot::Questions(group) => self
                .material
                .questions
                .iter()
                .skip(group * GROUP_SIZE)
                .take(GROUP_SIZE)
                .cloned()
                .collect(),
            Slot::Twins(group) => self
                .material
                .twins
                .iter()
                .skip(group * GROUP_SIZE)
                .take(GROUP_SIZE)
                .map(|twin| twin.question.clone())
                .collect(),
            _ => Vec::new(),
        };
        Group {
            questions,
            n_predict: self.settings.n_predict,
        }
    }

    /// A slot as a message names it. Chunks are numbered as in the record.
    pub fn describe(&self, slot: Slot) -> String {
        match slot {
            Slot::Chunk(index) => format!("chunk {index}"),
            Slot::FirstChunks(count) => format!("the first {count} chunks"),
            Slot::Questions(_) | Slot::Twins(_) => {
                let questions = self.group(slot).questions;
                let first = &questions[0].prompt.id;
                let last = &questions[questions.len() - 1].prompt.id;
                format!("the answers to prompts {first} to {last}")
            }
            Slot::Needles(length) => {
                format!(
                    "the needles in {} tokens",
                    self.material.needles[length][0].tokens.len()
                )
            }
        }
    }

    pub fn hash(&self, slot: Slot) -> String {
        let compute = || match slot {
            Slot::Chunk(_) | Slot::FirstChunks(_) => digest::of_value(&self.passage(slot)),
            Slot::Questions(_) | Slot::Twins(_) => digest::of_value(&self.group(slot)),
            Slot::Needles(length) => digest::of_value(&self.material.needles[length]),
        };
        self.hashes
            .borrow_mut()
            .entry(slot)
            .or_insert_with(compute)
            .clone()
    }

    /// The lengths of the sequences that a slot prefills, and the steps that it then decodes.
    fn extent(&self, slot: Slot) -> (Vec<usize>, usize) {
        match slot {
            Slot::Chunk(_) | Slot::FirstChunks(_) => (
                self.material.chunks[slot.chunks()]
                    .iter()
                    .map(|chunk| chunk.tokens.len())
                    .collect(),
                0,
            ),
            Slot::Questions(_) | Slot::Twins(_) => (
                self.group(slot)
                    .questions
                    .iter()
                    .map(|question| question.tokens.len())
                    .collect(),
                self.settings.n_predict,
            ),
            Slot::Needles(length) => (
                self.material.needles[length]
                    .iter()
                    .map(|trial| trial.tokens.len())
                    .collect(),
                ANSWER_ROOM,
            ),
        }
    }

    /// In tokens, for progress bars.
    pub fn cost(&self, work: &Work) -> u64 {
        let (lengths, steps) = work.slot().map_or(
            (vec![if *work == Work::Speed { 1200 } else { 50 }], 0),
            |slot| self.extent(slot),
        );
        lengths
            .iter()
            .map(|length| (length + 2 * steps) as u64)
            .sum()
    }

    pub fn batches(&self, slot: Slot, micro_batch: usize) -> u64 {
        let (lengths, steps) = self.extent(slot);
        (lengths
            .iter()
            .map(|length| length.div_ceil(micro_batch))
            .sum::<usize>()
            + steps) as u64
    }

    pub fn stored_bytes(&self, work: &Work, vocabulary: usize) -> u64 {
        let Some(slot) = work.slot() else { return 0 };
        let scored: usize = self.material.chunks[slot.chunks()]
            .iter()
            .map(|chunk| chunk.positions().len())
            .sum();
        let rows = (scored + self.group(slot).questions.len() * self.settings.n_predict) as u64;
        match (work, slot) {
            (Work::Keep(_), Slot::FirstChunks(count)) => {
                base_file::length(self.settings.ctx, vocabulary, count)
            }
            (Work::Keep(_), _) if self.text.is_none() => {
                rows * (SKETCH_BYTES
                    + if self.settings.exact {
                        4 * vocabulary as u64
                    } else {
                        0
                    })
            }
            _ => rows * COMPARISON_BYTES,
        }
    }

    /// The largest context of each kind that the native backend will make.
    pub fn shapes(&self) -> Vec<Shape> {
        let single = |tokens, outputs| Shape::single(tokens, outputs, self.settings.threads);
        let outputs = self
            .material
            .chunks
            .iter()
            .map(|chunk| chunk.positions().len())
            .max()
            .map(|outputs| single(self.settings.ctx, outputs));
        let groups = self
            .question_slots()
            .chain(self.twin_slots())
            .map(|slot| group_shape(&self.group(slot), self.settings.threads));
        let needles = self
            .material
            .needles
            .iter()
            .flatten()
            .map(|trial| trial.tokens.len())
            .max()
            .map(|longest| single(longest + ANSWER_ROOM, ANSWER_ROOM));
        outputs
            .into_iter()
            .chain(
                groups.max_by_key(|shape| {
                    shape.tokens * if shape.unified { 1 } else { shape.sequences }
                }),
            )
            .chain(needles)
            .collect()
    }

    pub fn beyond_training(&self, trained: Option<usize>) -> Option<String> {
        let slots = [Slot::FirstChunks(self.material.chunks.len())]
            .into_iter()
            .chain(self.question_slots())
            .chain(self.twin_slots())
            .chain(self.needle_slots());
        let reach = |slot| {
            let (lengths, steps) = self.extent(slot);
            Some(
                lengths.into_iter().max()?
                    + if matches!(slot, Slot::Needles(_)) {
                        0
                    } else {
                        steps
                    },
            )
        };
        let (deepest, trained) = (slots.filter_map(reach).max()?, trained?);
        (deepest > trained).then(|| format!("this run reaches {deepest} tokens, past the {trained} that the model was trained on; there the reference itself may be unreliable"))
    }
}
