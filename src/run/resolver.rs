//! Resolves a variant to its weights, what will run them, and its key in the store.

use super::gpus::LoneGpus;
use super::reference_file::ReferenceFile;
use super::{Executor, Request, environment};
use crate::axis::AxisName;
use crate::backend::{BackendKind, Hardware, Installation};
use crate::disk::digest;
use crate::disk::pinned::PinnedFile;
use crate::failure::SavedError;
use crate::input::corpus::Corpus;
use crate::interrupt;
use crate::llama::{self, compatibility::check_same_vocabulary};
use crate::model::tokenizer_settings::{TokenizerSettings, warning_of_missing_splitter};
use crate::model::{self, Awaited, ModelFile};
use crate::spec::{Kernels, Placement, Recipe, Variant};
use crate::weights::{self, Weights};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

/// One variant with all that a worker needs to run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedVariant {
    /// With the shared settings, and without its label.
    pub variant: Variant,
    pub weights: Weights,
    pub backend: BackendKind,
    pub installation: Installation,
    pub kernels: Kernels,
    /// If the run has room for only so many layers on the GPUs.
    pub fitted_gpu_layers: Option<u32>,
    /// Under `--jobs`: the GPUs of which it gets one.
    pub lone_gpus: Option<LoneGpus>,
    pub timeout: Option<Duration>,
    /// Files that the variant's flags and variables name.
    pub passed_files: Vec<PinnedFile>,
    /// The hash of the refract that made the key, which a worker must be too.
    pub program_sha256: String,
    /// Of everything about the variant and the machine that can change a logit.
    pub key: String,
}

impl ResolvedVariant {
    /// Has it measured with so many layers on the GPUs, unless it chooses them itself.
    pub fn limit_gpu_layers(&mut self, layers: u32) {
        if self.leaves_gpu_layers_open() {
            self.fitted_gpu_layers = Some(layers);
            self.key = digest::of_value(&(&self.key, layers));
        }
    }

    /// Whether it runs on a GPU, and the run may choose with how many layers.
    pub fn leaves_gpu_layers_open(&self) -> bool {
        let can_fit = self.backend.driver().capabilities().fitting;
        can_fit && self.kernels == Kernels::Gpu && self.variant.placement.gpu_layers.is_none()
    }

    /// The variables of its worker in this seat.
    pub fn environment(&self, seat: usize) -> BTreeMap<String, String> {
        let mut variables = self.variant.environment();
        variables.extend(self.lone_gpus.as_ref().map(|gpus| gpus.selection(seat)));
        variables
    }

    /// Equal for variants that can use one loaded model in one process. `None` for one that must
    /// have its own: what a pager reads depends on what it read before.
    pub fn loading_key(&self) -> Option<String> {
        let placement = Placement {
            micro_batch: None,
            ..self.variant.placement.clone()
        };
        let loading = (
            self.backend,
            self.weights.path(),
            self.environment(0),
            self.fitted_gpu_layers,
            &placement,
        );
        placement.ram.is_none().then(|| format!("{loading:?}"))
    }

    /// Whether its memory can be known before it runs.
    pub fn can_be_forecast(&self) -> bool {
        self.backend.driver().forecaster().is_some()
    }
}

/// Gives the text that the run scores. It is seldom needed, and may be long.
pub type ScoredText<'a> = &'a dyn Fn() -> Corpus;

/// Remembers what many cells share.
pub struct Resolver {
    pub reference_model: Rc<ModelFile>,
    pub warnings: Vec<String>,
    /// The part of the key that all variants share.
    common_key: String,
    /// Takes the headers of models that are yet to be downloaded.
    scratch: PathBuf,
    models: Memo<Rc<ModelFile>>,
    awaited: Memo<Option<Source>>,
    weights: Memo<Weights>,
    installations: Memo<Installation>,
    devices: Memo<Hardware>,
}

/// The model that a variant names.
#[derive(Clone)]
struct Source {
    /// Only its header, if it is awaited.
    model: Rc<ModelFile>,
    awaited: Option<Awaited>,
}

impl Resolver {
    pub fn new(request: &Request, scratch: &Path) -> Result<Self> {
        let common_key = digest::of_value(&(
            llama::code_hash()?,
            request.executor.device_choice()?,
            request.settings.threads,
            environment::kept(),
        ));
        let mut models = Memo::new();
        Ok(Self {
            reference_model: source_model(&mut models, &request.reference, request)?,
            warnings: Vec::new(),
            common_key,
            scratch: scratch.into(),
            models,
            awaited: Memo::new(),
            weights: Memo::new(),
            installations: Memo::new(),
            devices: Memo::new(),
        })
    }

    pub fn resolve(
        &mut self,
        typed: &Variant,
        request: &Request,
        scored_text: ScoredText,
    ) -> Result<ResolvedVariant> {
        let backend = request.settings.backend.or_that_of(typed);
        ensure!(
            !typed.is_served() || request.executor.is_local(),
            "a server is asked from this machine; drop --executor slurm"
        );
        let driver = backend.driver();
        let variant = typed.over(&request.shared).unlabelled();
        let environment = variant.environment();
        let source = self.source_of(&variant, request)?;
        let installation = self.installations.get_or_make(
            &(
                backend,
                &variant.source.bin,
                &variant.source.endpoint,
                &environment,
            ),
            || driver.find(&variant),
        )?;
        driver.check(&installation, &source.model, &variant)?;
        let weights = self.weights_of(&source, &variant.recipe, request, scored_text)?;
        for name in environment
            .keys()
            .filter(|name| environment::concerns_llama(name))
        {
            if let Some(warning) = driver.check_variable(&installation, name)? {
                self.warnings.push(format!("{}: {warning}", typed.title()));
            }
        }
        let passed_files = passed_files(&variant)?;
        let hardware = match request.executor {
            // A cluster's devices are unknown until its jobs run, so entries are stamped with them.
            Executor::Slurm(_) => Hardware {
                devices: Vec::new(),
                gpus: Vec::new(),
                has_gpu: match driver.is_built_for_gpu() {
                    Some(is_built) => is_built,
                    None => request.executor.asks_for_gpu()?,
                },
            },
            _ => self
                .devices
                .get_or_make(&(&installation.identity, &environment), || {
                    driver.devices(&installation, &environment)
                })?,
        };
        let misses_gpu = driver.is_built_for_gpu() == Some(true) && !hardware.has_gpu;
        if misses_gpu && !variant.placement.shuns_gpus() {
            self.warn_of_missing_gpu();
        }
        let kernels = Kernels::of_gpu_if(hardware.has_gpu && !variant.placement.shuns_gpus());
        let mut lone_gpus = None;
        if request.jobs > 1 && kernels == Kernels::Gpu {
            let setting = |name: &str| environment.get(name).cloned().or(std::env::var(name).ok());
            lone_gpus = LoneGpus::among(&hardware.gpus, setting);
        }
        let key = digest::of_value(&(
            &self.common_key,
            &lone_gpus,
            backend,
            &weights.identity,
            variant.runtime_keys(),
            &installation.identity,
            hardware.devices,
            Vec::from_iter(passed_files.iter().map(|file| &file.sha256)),
        ));
        Ok(ResolvedVariant {
            kernels,
            lone_gpus,
            fitted_gpu_layers: None,
            variant,
            weights,
            backend,
            installation,
            timeout: request.timeout,
            passed_files,
            program_sha256: llama::code_hash()?,
            key,
        })
    }

    /// A GGUF on the hub that runs as it is waits for its cell.
    fn source_of(&mut self, variant: &Variant, request: &Request) -> Result<Source> {
        if let Some(name) = &variant.source.model
            && !variant.recipe.makes_weights()
            && let Some(source) = self
                .awaited
                .get_or_make(name, || awaited_source(name, &self.scratch))?
        {
            return Ok(source);
        }
        Ok(Source {
            model: source_model(&mut self.models, variant, request)?,
            awaited: None,
        })
    }

    fn warn_of_missing_gpu(&mut self) {
        let warning = "this refract was built for a GPU but finds none, so the figures are the \
                       CPU's; install the GPU's driver and libraries, or pass -ngl 0";
        if !self.warnings.iter().any(|given| given == warning) {
            self.warnings.push(warning.into());
        }
    }

    fn weights_of(
        &mut self,
        source: &Source,
        recipe: &Recipe,
        request: &Request,
        scored_text: ScoredText,
    ) -> Result<Weights> {
        let model = &source.model;
        self.weights.get_or_make(&(model.path(), recipe), || {
            check_same_vocabulary(&self.reference_model, model)?;
            let saved = request
                .reference_file
                .as_ref()
                .and_then(ReferenceFile::tokenizer);
            let reference_tokenizer =
                saved.unwrap_or_else(|| TokenizerSettings::of(&self.reference_model));
            self.warnings
                .extend(TokenizerSettings::of(model).warning(&reference_tokenizer, &model.name()));
            self.warnings.extend(warning_of_missing_splitter(model));
            if request.settings.runs(AxisName::Kld) {
                self.warnings
                    .extend(weights::overlap_of(recipe, scored_text)?);
            }
            match &source.awaited {
                Some(awaited) => Ok(Weights::awaiting(awaited.clone())),
                None => Weights::of(model, recipe),
            }
        })
    }
}

fn awaited_source(name: &str, scratch: &Path) -> Result<Option<Source>> {
    let Some(awaited) = model::await_download(name, scratch)? else {
        return Ok(None);
    };
    Ok(Some(Source {
        model: Rc::new(awaited.open_header()?),
        awaited: Some(awaited),
    }))
}

fn source_model(
    known: &mut Memo<Rc<ModelFile>>,
    variant: &Variant,
    request: &Request,
) -> Result<Rc<ModelFile>> {
    match &variant.source.model {
        Some(name) => known.get_or_make(name, || model::locate(name).map(Rc::new)),
        None => Ok(request.model.clone()),
    }
}

/// A flag that is passed on may name a file, such as an adapter, whose contents then matter.
fn passed_files(variant: &Variant) -> Result<Vec<PinnedFile>> {
    let placement = &variant.placement;
    let values = placement.passed_on.values().chain(placement.env.values());
    PinnedFile::all(values.map(Path::new).filter(|path| path.is_file()))
}

/// Results that are worked out once, errors included.
struct Memo<T>(HashMap<String, Result<T, SavedError>>);

impl<T: Clone> Memo<T> {
    fn new() -> Self {
        Self(HashMap::new())
    }

    fn get_or_make(
        &mut self,
        key: &impl std::fmt::Debug,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let entry = self.0.entry(format!("{key:?}"));
        let result = entry.or_insert_with(|| make().map_err(|error| SavedError::of(&error)));
        interrupt::check()?;
        result.clone().map_err(SavedError::into_error)
    }
}
