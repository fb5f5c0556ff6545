//! The observer that records a run, and makes a later one follow it.

use crate::llama::graph::{Node, Observer, WeightTensor};
use crate::llama::layers::OUTPUT_NAMES;
use crate::model::gguf::layer_of;
use anyhow::{Context, Result};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// llama.cpp's name for the node that holds the logits.
const LOGITS: &str = "result_output";

/// What a run leaves to later ones, by the name of the node that held it.
#[derive(Default)]
pub struct Recording {
    hidden_states: HashMap<String, Vec<f32>>,
    routes: HashMap<String, Vec<u32>>,
}

impl Recording {
    /// The name of the node that holds the state before a layer, if that was recorded.
    fn entry_of(&self, layer: usize) -> Option<String> {
        let previous = layer.checked_sub(1)?;
        let mut names = OUTPUT_NAMES.iter().map(|name| format!("{name}-{previous}"));
        names.find(|name| self.hidden_states.contains_key(name))
    }
}

/// What the next decode is for.
pub enum Steering {
    /// It finds the weights that the graph uses.
    Survey(HashMap<String, Vec<WeightTensor>>),
    Record(Recording),
    Repeat(Repeat),
}

impl Default for Steering {
    fn default() -> Self {
        Self::Survey(HashMap::new())
    }
}

/// A run that follows a recording, and how far it has got.
pub struct Repeat {
    recording: Rc<Recording>,
    /// Earlier layers are not computed.
    first_layer: usize,
    /// The node that gets the recorded state before that layer.
    entry: Option<String>,
    /// The addresses of the nodes that hold no result.
    skipped: HashSet<usize>,
    has_computed_logits: bool,
}

impl Steering {
    /// What the survey found, by name.
    pub fn take_weights(&mut self) -> HashMap<String, Vec<WeightTensor>> {
        match self {
            Self::Survey(weights) => std::mem::take(weights),
            _ => HashMap::new(),
        }
    }

    pub fn begin_recording(&mut self) {
        *self = Self::Record(Recording::default());
    }

    pub fn take_recording(&mut self) -> Recording {
        match self {
            Self::Record(recording) => std::mem::take(recording),
            _ => Recording::default(),
        }
    }

    /// Starts at the first layer where the state before `layer` was not recorded.
    pub fn begin_repeat(&mut self, recording: &Rc<Recording>, layer: usize) {
        let entry = recording.entry_of(layer);
        *self = Self::Repeat(Repeat {
            recording: recording.clone(),
            first_layer: if entry.is_some() { layer } else { 0 },
            entry,
            skipped: HashSet::new(),
            has_computed_logits: false,
        });
    }

    /// False if the logits of the last run needed something that was skipped.
    pub fn has_computed_logits(&self) -> bool {
        matches!(self, Self::Repeat(repeat) if repeat.has_computed_logits)
    }
}

impl Observer for Steering {
    fn wants(&mut self, node: &Node) -> Result<bool> {
        match self {
            Self::Survey(weights) => {
                note_weights(node, weights);
                Ok(false)
            }
            Self::Record(_) => {
                node.set_skipped(false);
                Ok(holds_hidden_state(node) || node.routed_layer().is_some())
            }
            Self::Repeat(repeat) => Ok(repeat.advance_to(node)),
        }
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        match self {
            Self::Survey(_) => Ok(()),
            Self::Record(recording) => record(node, recording),
            Self::Repeat(repeat) => restore(node, &repeat.recording),
        }
    }
}

fn note_weights(node: &Node, weights: &mut HashMap<String, Vec<WeightTensor>>) {
    for source in node.sources() {
        if let Some(tensor) = source.as_weight_tensor() {
            let copies = weights.entry(source.name().into()).or_default();
            if !copies.contains(&tensor) {
                copies.push(tensor);
            }
        }
    }
}

fn holds_hidden_state(node: &Node) -> bool {
    node.name()
        .rsplit_once('-')
        .is_some_and(|(name, layer)| OUTPUT_NAMES.contains(&name) && layer.parse::<usize>().is_ok())
}

fn record(node: &Node, recording: &mut Recording) -> Result<()> {
    let name = node.name().to_string();
    if node.routed_layer().is_some() {
        recording.routes.insert(name, node.indices()?);
    } else {
        recording.hidden_states.insert(name, node.floats()?);
    }
    Ok(())
}

fn restore(node: &Node, recording: &Recording) -> Result<()> {
    let name = node.name();
    let missing = || format!("{name} was not in the first run");
    if node.routed_layer().is_some() {
        node.set_indices(recording.routes.get(name).with_context(missing)?)
    } else {
        node.set_floats(recording.hidden_states.get(name).with_context(missing)?)
    }
}

impl Repeat {
    /// Decides whether the graph's next node is computed, and says whether it needs a pause.
    fn advance_to(&mut self, node: &Node) -> bool {
        if self.entry.as_deref() == Some(node.name()) {
            node.set_skipped(true);
            return true;
        }
        let is_skipped = node.sources().any(|source| self.lacks(&source));
        node.set_skipped(is_skipped);
        if is_skipped {
            self.skipped.insert(node.address());
        }
        if node.name() == LOGITS {
            self.has_computed_logits = !is_skipped;
        }
        // Skipped layers get their routes too: llama.cpp reads them to copy experts to a GPU.
        node.routed_layer().is_some()
    }

    fn lacks(&self, source: &Node) -> bool {
        let is_earlier_weight =
            layer_of(source.name_in_file()).is_some_and(|layer| layer < self.first_layer);
        is_earlier_weight || self.skipped.contains(&source.address())
    }
}
