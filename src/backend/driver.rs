//! The half of a backend that needs no model loaded.

use super::{Backend, Capabilities, Content, Demand, Forecaster, Server};
use crate::disk::pinned::PinnedFile;
use crate::llama::{self, Model};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

/// Says what a backend can do, finds and checks what would run a variant, and opens it.
pub trait Driver {
    fn capabilities(&self) -> Capabilities;

    /// Those of one server, once it has been probed.
    fn capabilities_of(&self, _server: &Server) -> Capabilities {
        self.capabilities()
    }

    /// What it would send over the network for this, or for `None` to describe a variant.
    fn traffic(&self, _content: Option<&Content>) -> Option<Traffic> {
        None
    }

    /// What messages call it.
    fn in_words(&self) -> &'static str;

    /// Ends the phrase "... KLD" in a report.
    fn kld_method(&self, exact: bool) -> &'static str;

    /// Finds what runs this variant. Variants with the same programs or server, and environment, share the result.
    fn find(&self, _variant: &Variant) -> Result<Installation> {
        Ok(Installation::default())
    }

    /// Refuses a variant that it could not run as it is written.
    fn check(
        &self,
        installation: &Installation,
        model: &ModelFile,
        variant: &Variant,
    ) -> Result<()>;

    /// For one of llama.cpp's variables that a variant sets: a warning or an error, if it would do
    /// nothing.
    fn check_variable(&self, installation: &Installation, name: &str) -> Result<Option<String>>;

    /// Before anything runs: refuses what it could not measure.
    fn check_content(&self, _content: &Content) -> Result<()> {
        Ok(())
    }

    /// The devices that it finds on this machine, given a variant's own `environment`.
    fn devices(
        &self,
        installation: &Installation,
        environment: &BTreeMap<String, String>,
    ) -> Result<Hardware>;

    /// Whether it has kernels for a GPU that a cluster's node may have, if that can be told here.
    fn is_built_for_gpu(&self) -> Option<bool> {
        None
    }

    /// The most layers with which each occupant fits the GPUs, or `vram` of them. `None` if each
    /// fits whole. It occupies the GPUs, so only a worker may ask.
    fn most_gpu_layers(
        &self,
        _occupants: &[Occupant],
        _demand: &Demand,
        _vram: Option<u64>,
    ) -> Result<Option<u32>> {
        Ok(None)
    }

    /// About how much disk the reference takes to record this.
    fn recorded_bytes(&self, content: &Content, vocabulary: usize, exact: bool) -> u64;

    /// A model of which at least the vocabulary is loaded, to tokenize a run's inputs.
    fn load_tokenizer(&self, file: &ModelFile) -> Result<Rc<Model>> {
        llama::tokenizer::load(file)
    }

    /// `None` if it learns nothing of a variant without running it. A backend that has one must
    /// describe a variant from the header alone too.
    fn forecaster(&self) -> Option<Box<dyn Forecaster>> {
        None
    }

    fn open(&self, launch: Launch) -> Result<Box<dyn Backend>>;

    /// What `selftest` shows of it.
    fn survey(&self, installation: &Installation) -> Result<Vec<Fact>>;
}

/// What a driver found to run a variant with. The default is refract itself, with nothing beside
/// it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installation {
    /// Goes into the store key, so it must change with anything that can change a logit.
    pub identity: String,
    /// Files that must stay as they are during a run.
    pub pins: Vec<PinnedFile>,
    /// Only the driver that made it knows its type.
    details: serde_json::Value,
}

impl Installation {
    pub(super) fn new(
        identity: String,
        pins: Vec<PinnedFile>,
        details: &impl Serialize,
    ) -> Result<Self> {
        Ok(Self {
            identity,
            pins,
            details: serde_json::to_value(details)?,
        })
    }

    pub(super) fn details<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(T::deserialize(&self.details)?)
    }
}

/// What a driver finds to compute on.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    pub devices: Vec<String>,
    pub has_gpu: bool,
    /// Each as `name: description`, where they are known.
    pub gpus: Vec<String>,
}

/// A variant that will take its turn on the GPUs.
pub struct Occupant {
    pub file: ModelFile,
    pub variant: Variant,
}

/// All that it takes to open a variant.
pub struct Launch<'a> {
    pub installation: &'a Installation,
    /// The weights, after any recipe.
    pub file: ModelFile,
    pub variant: Variant,
    /// If the run has room for only so many layers on the GPUs.
    pub fitted_gpu_layers: Option<u32>,
    pub threads: usize,
    pub timeout: Option<Duration>,
    /// What earlier variants with the same weights and placement have loaded in this process.
    pub loaded: Rc<Loaded>,
    /// What describing it found, if it is a server.
    pub server: Option<Server>,
    /// For a backend that renders conversations itself.
    pub template_variables: serde_json::Map<String, serde_json::Value>,
}

/// A model that outlives the variant which loaded it.
#[derive(Default)]
pub struct Loaded {
    pub(super) weights: OnceCell<Rc<Model>>,
    /// The same without its data, which is all that describing takes.
    pub(super) simulated: OnceCell<Rc<Model>>,
}

impl Loaded {
    pub fn has_weights(&self) -> bool {
        self.weights.get().is_some()
    }
}

/// What a server is asked for.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub requests: usize,
    pub prompt_tokens: usize,
    /// At most.
    pub answer_tokens: usize,
}

impl std::ops::Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            answer_tokens: self.answer_tokens + other.answer_tokens,
        }
    }
}

/// One line about a backend.
pub struct Fact {
    pub name: &'static str,
    pub value: String,
}

impl Fact {
    pub fn new(name: &'static str, value: impl Into<String>) -> Self {
        Self {
            name,
            value: value.into(),
        }
    }
}
