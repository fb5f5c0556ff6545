//! How an axis says what must be measured, and how it gets the results back.

use super::{AxisName, Material, Protocol, Settings};
use crate::backend::{Batching, Capabilities, Content};
use crate::disk::digest;
use crate::input::Pieces;
use anyhow::Result;
use serde::de::DeserializeOwned;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;

/// A part of the material that is measured, and stored, as one.
pub struct Portion {
    pub id: PortionId,
    /// What a message calls it.
    pub in_words: String,
    pub content: Content,
    hash: OnceCell<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortionId {
    /// What kind of portion it is. The axis that makes it names the kind.
    pub kind: &'static str,
    pub number: usize,
}

impl Portion {
    pub fn new(kind: &'static str, number: usize, in_words: String, content: Content) -> Self {
        Self {
            id: PortionId { kind, number },
            in_words,
            content,
            hash: OnceCell::new(),
        }
    }

    /// Of its content.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| digest::of_value(&self.content))
    }
}

/// One thing for a side to do with one portion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub portion: PortionId,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// As the reference.
    Record,
    /// With what the reference recorded.
    Compare(Batching),
    /// Freely, with nothing to compare with.
    Answer,
    /// At random.
    Sample,
    /// Have the reference score what it sampled.
    Rescore,
}

impl Step {
    pub fn record(portion: PortionId) -> Self {
        Self {
            portion,
            action: Action::Record,
        }
    }

    pub fn compare(portion: PortionId, batching: Batching) -> Self {
        Self {
            portion,
            action: Action::Compare(batching),
        }
    }

    pub fn answer(portion: PortionId) -> Self {
        Self {
            portion,
            action: Action::Answer,
        }
    }
}

/// The part that a variant plays in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Reference,
    Floor,
    /// A candidate, by its place in the run.
    Cell(usize),
}

/// How far to measure. The default only asks how a variant would run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    /// Of the corpus.
    pub chunks: usize,
    /// Of each task.
    pub items: usize,
    /// Whether the axes that go by neither run.
    pub other_axes: bool,
    pub speed: bool,
}

impl Coverage {
    pub fn union(self, other: Self) -> Self {
        Self {
            chunks: self.chunks.max(other.chunks),
            items: self.items.max(other.items),
            other_axes: self.other_axes || other.other_axes,
            speed: self.speed || other.speed,
        }
    }
}

/// One variant of a run, and how far it is measured.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub role: Role,
    pub coverage: Coverage,
    /// Of its own backend.
    pub capabilities: Capabilities,
}

/// All that the sides of a run have in common.
pub struct Experiment {
    pub material: Material,
    pub pieces: Pieces,
    pub settings: Settings,
    portions: Vec<Portion>,
    places: HashMap<PortionId, usize>,
}

impl Experiment {
    pub fn new(material: Material, pieces: Pieces, settings: Settings) -> Self {
        let mut experiment = Self {
            material,
            pieces,
            settings,
            portions: Vec::new(),
            places: HashMap::new(),
        };
        experiment.divide();
        experiment
    }

    /// Divides the prompts anew, into groups of this size.
    pub fn regroup(&mut self, size: NonZeroUsize) {
        self.settings.group_size = size;
        self.divide();
    }

    fn divide(&mut self) {
        self.portions.clear();
        self.places.clear();
        for name in self.settings.running_axes() {
            for portion in name.axis().portions(&self.material, &self.settings) {
                self.places.entry(portion.id).or_insert_with(|| {
                    self.portions.push(portion);
                    self.portions.len() - 1
                });
            }
        }
    }

    /// The prompts in its largest group; 0 if it has none.
    pub fn largest_group(&self) -> usize {
        let size = |portion: &Portion| match &portion.content {
            Content::Group(group) => group.questions.len(),
            Content::Chunk(_) | Content::Stems(_) => 0,
        };
        self.portions.iter().map(size).max().unwrap_or(0)
    }

    /// Each once, in the order in which the axes gave them.
    pub fn portions(&self) -> &[Portion] {
        &self.portions
    }

    /// Where a portion stands in [`Self::portions`].
    pub fn place_of(&self, id: PortionId) -> usize {
        self.places[&id]
    }

    pub fn portion(&self, id: PortionId) -> &Portion {
        &self.portions[self.place_of(id)]
    }

    pub(super) fn ids_of(&self, kind: &'static str) -> impl Iterator<Item = PortionId> {
        let ids = self.portions.iter().map(|portion| portion.id);
        ids.filter(move |id| id.kind == kind)
    }

    pub fn protocol(&self) -> Protocol {
        Protocol::current(self.settings.seed)
    }

    /// The axes that a side has a result on, once it is measured this far.
    pub fn covered_axes(&self, coverage: Coverage) -> impl Iterator<Item = AxisName> {
        self.settings
            .running_axes()
            .filter(move |name| name.axis().is_covered(coverage))
    }
}

/// Gives the stored result of one role's step, as JSON.
pub type Lookup<'a> = &'a dyn Fn(Role, &Step) -> Result<Vec<u8>>;

/// The results of one side's steps.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub experiment: &'a Experiment,
    pub side: Side,
    pub reference_capabilities: Capabilities,
    pub lookup: Lookup<'a>,
}

impl Measured<'_> {
    /// The same for the reference.
    pub(super) fn reference(&self) -> Self {
        Self {
            side: Side {
                role: Role::Reference,
                capabilities: self.reference_capabilities,
                ..self.side
            },
            ..*self
        }
    }

    pub(super) fn result<T: DeserializeOwned>(&self, step: &Step) -> Result<T> {
        let json = (self.lookup)(self.side.role, step)?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// For steps that each give a list: all those lists as one.
    pub(super) fn joined<T: DeserializeOwned>(&self, steps: &[Step]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for step in steps {
            all.extend(self.result::<Vec<T>>(step)?);
        }
        Ok(all)
    }
}
