//! Resolves each variant to files, a build and a store key, or to the reason why it cannot run.

use super::portable::ReferenceFile;
use super::{Executor, environment};
use crate::axis::Inputs;
use crate::backend::programs::{self, Build};
use crate::disk::digest;
use crate::disk::pinned::PinnedFile;
use crate::failure::{Described, is_breakage};
use crate::llama::compatibility;
use crate::model::tokenizer_settings::{TokenizerSettings, warning_of_missing_splitter};
use crate::model::{self, ModelFile};
use crate::spec::Variant;
use crate::spec::settings::{AxisName, BackendKind, Settings};
use crate::weights::Weights;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

pub const MAX_CELLS: usize = 10_000;
pub const FLOOR_NAME: &str = "floor";

pub struct Request {
    pub model: Rc<ModelFile>,
    pub reference: Variant,
    pub reference_file: Option<ReferenceFile>,
    pub candidates: Vec<Variant>,
    /// What variants take unless they set it themselves.
    pub shared: Variant,
    pub settings: Settings,
    pub inputs: Inputs,
    pub prompts_name: String,
    /// Whether a candidate that cannot run is an error rather than an `unsupported` cell.
    pub all_must_run: bool,
    /// Why a build that was named will not run, if one will not.
    pub build_passed_over: Option<String>,
    pub no_cache: bool,
    pub timeout: Option<Duration>,
    pub executor: Executor,
    pub command: String,
    pub warnings: Vec<String>,
}

impl Request {
    /// A verdict must be on the build that was named.
    pub fn insist_on_named_build(&self) -> Result<()> {
        self.build_passed_over
            .clone()
            .map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))
    }
}

/// One variant as a worker needs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub variant: Variant,
    pub weights: Weights,
    pub build: Option<Build>,
    pub timeout: Option<Duration>,
    /// Files that the variant's flags and variables name.
    pub passed_files: Vec<PinnedFile>,
    /// The hash of the refract that made the key, which a worker must be too.
    pub program_sha256: String,
    /// Of everything about the variant and the machine that can change a logit.
    pub key: String,
}

pub struct Cell {
    /// As it was typed.
    pub variant: Variant,
    pub subject: Result<Subject, String>,
}

pub struct Plan {
    /// Gives the vocabulary and the chat template.
    pub reference_model: Rc<ModelFile>,
    /// `None` when the reference is a file.
    pub reference: Option<Subject>,
    pub floor: Option<Subject>,
    pub reference_key: String,
    pub cells: Vec<Cell>,
}

impl Plan {
    pub fn new(request: &mut Request) -> Result<Self> {
        let dropped = environment::dropped();
        if !dropped.is_empty() {
            crate::notice::note(format!(
                "ignoring {}, which would silently change what is measured; use env.NAME= in a spec to set one",
                dropped.join(", ")
            ));
        }
        let renamed = make_names_distinct(&mut request.candidates);
        request.warnings.extend(renamed);
        // Repacked weights are copies with other kernels, which the pager cannot page.
        let paged = request
            .candidates
            .iter()
            .chain([&request.reference, &request.shared])
            .any(|variant| variant.placement.ram.is_some());
        request.shared.placement.repack &= !paged;
        let machine = digest::of_value(&(
            digest::of_this_program()?,
            request.executor.device()?,
            request.settings.threads,
            environment::kept(),
        ));
        let mut planner = Planner {
            request,
            machine,
            models: HashMap::new(),
            weights: HashMap::new(),
            builds: HashMap::new(),
            devices: HashMap::new(),
            warnings: Vec::new(),
        };

        let reference_model = planner.model(&request.reference).context("the reference")?;
        let (mut reference, mut floor) = (None, None);
        let reference_key = match &request.reference_file {
            Some(file) => file.sha256.clone(),
            None => reference
                .insert(
                    planner
                        .subject(&request.reference, &reference_model)
                        .context("the reference")?,
                )
                .key
                .clone(),
        };
        if let Some(reference) = reference.as_ref().filter(|_| request.settings.floor) {
            floor = Some(
                planner.subject(
                    &request
                        .reference
                        .with_micro_batch(reference.variant.floor_micro_batch()),
                    &reference_model,
                )?,
            );
        }
        let mut cells = Vec::new();
        for variant in &request.candidates {
            let subject = match planner.subject(variant, &reference_model) {
                Err(error)
                    if request.all_must_run
                        || is_breakage(&error)
                        || crate::interrupt::raised() =>
                {
                    return Err(error.context(variant.title()));
                }
                subject => {
                    subject.map_err(|error| crate::wording::without_home(&format!("{error:#}")))
                }
            };
            cells.push(Cell {
                variant: variant.clone(),
                subject,
            });
        }
        let mut warnings = planner.warnings;
        warnings.extend(warning_of_quantized_reference(request, &reference_model));
        request.warnings.extend(warnings);
        Ok(Self {
            reference_model,
            reference,
            floor,
            reference_key,
            cells,
        })
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.reference
            .iter()
            .chain(self.cells.iter().flat_map(|cell| &cell.subject))
    }
}

/// People read the figures as distances from the original model.
fn warning_of_quantized_reference(request: &Request, model: &ModelFile) -> Option<String> {
    let is_made_coarser = |variant: &Variant| {
        let is_block_type = |name: &String| !["f32", "f16", "bf16"].contains(&name.as_str());
        variant.recipe.quant.as_ref().is_some_and(is_block_type)
            || variant.recipe.ternary_pct.is_some()
    };
    let name = match &request.reference_file {
        Some(file) => {
            let saved = file.saved()?;
            let was_made_coarser = saved
                .reference
                .label
                .parse()
                .is_ok_and(|variant| is_made_coarser(&variant));
            (saved.provenance.model.quantized || was_made_coarser)
                .then(|| saved.provenance.model.name.clone())?
        }
        None => {
            (model.is_quantized() || is_made_coarser(&request.reference)).then(|| model.name())?
        }
    };
    Some(format!(
        "the reference (from {name}) is itself quantized, so every figure is a distance from that, and leaves out what quantizing it cost"
    ))
}

/// Rows, checks and JUnit tests go by name. Returns a warning for each candidate that had to take another.
fn make_names_distinct(candidates: &mut [Variant]) -> Vec<String> {
    let given: HashSet<String> = candidates.iter().map(Variant::title).collect();
    let mut taken = HashSet::from([FLOOR_NAME.to_string()]);
    let mut next_numbers = HashMap::new();
    let mut warnings = Vec::new();
    for candidate in candidates {
        let title = candidate.title();
        if taken.insert(title.clone()) {
            continue;
        }
        let numbers = next_numbers.entry(title.clone()).or_insert(2..);
        let mut numbered = numbers.map(|number| format!("{title} ({number})"));
        let name = numbered
            .find(|name| !given.contains(name))
            .unwrap_or_default();
        warnings.push(format!(
            "the name `{title}` is taken, so one variant is called `{name}`; give each its own with name="
        ));
        candidate.label.name = Some(name);
    }
    warnings
}

/// Remembers what many cells share.
struct Planner<'a> {
    request: &'a Request,
    machine: String,
    models: Memo<Rc<ModelFile>>,
    weights: Memo<Weights>,
    builds: Memo<Build>,
    devices: Memo<Vec<String>>,
    warnings: Vec<String>,
}

type Memo<T> = HashMap<String, Result<T, Described>>;

fn remembered<T: Clone>(
    memo: &mut Memo<T>,
    key: String,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let found = memo
        .entry(key)
        .or_insert_with(|| make().map_err(|error| Described::of(&error)))
        .clone();
    crate::interrupt::check()?;
    found.map_err(Described::into_error)
}

impl Planner<'_> {
    fn model(&mut self, variant: &Variant) -> Result<Rc<ModelFile>> {
        let Some(name) = &variant.source.model else {
            return Ok(self.request.model.clone());
        };
        remembered(&mut self.models, name.clone(), || {
            model::locate(name).map(Rc::new)
        })
    }

    fn subject(&mut self, typed: &Variant, reference_model: &Rc<ModelFile>) -> Result<Subject> {
        let variant = typed.over(&self.request.shared).unlabelled();
        let model = self.model(&variant)?;
        let build = match self.request.settings.backend {
            BackendKind::Native => compatibility::check_native(&model, &variant).map(|()| None)?,
            BackendKind::Llamacpp => {
                let environment = variant.environment();
                let build = remembered(
                    &mut self.builds,
                    format!("{:?} {environment:?}", variant.source.bin),
                    || Build::find(variant.source.bin.as_deref(), &environment),
                )?;
                compatibility::check(&model, &variant)?;
                programs::check_flags(&build, &variant)?;
                Some(build)
            }
        };
        let recipe = format!(
            "{:?}",
            (
                model.path(),
                &variant.recipe.quant,
                &variant.recipe.imatrix,
                variant.recipe.ternary_pct,
                &variant.recipe.experts_type,
                &variant.recipe.calibration
            )
        );
        let weights = remembered(&mut self.weights, recipe, || {
            compatibility::check_same_vocabulary(reference_model, &model)?;
            let stored = self
                .request
                .reference_file
                .as_ref()
                .and_then(ReferenceFile::tokenizer);
            let reference_tokenizer = stored
                .cloned()
                .unwrap_or_else(|| TokenizerSettings::of(reference_model));
            self.warnings
                .extend(TokenizerSettings::of(&model).warning(&reference_tokenizer, &model.name()));
            self.warnings.extend(warning_of_missing_splitter(&model));
            if variant.recipe.ternary_pct.is_some() && self.request.settings.runs(AxisName::Kld) {
                let scored = self.request.inputs.corpus.joined();
                self.warnings.extend(
                    crate::weights::ternary::Options::of_recipe(&variant.recipe)?
                        .overlap_with(&scored)?,
                );
            }
            Weights::of(&model, &variant.recipe)
        })?;
        let files = build.as_ref().map_or_else(
            || digest::this_program().map(|program| vec![program]),
            |build| Ok(build.files.clone()),
        )?;
        for name in variant
            .environment()
            .into_keys()
            .filter(|name| environment::concerns_llama(name))
        {
            if !crate::backend::reads_variable(&files, &name)? {
                ensure!(
                    build.is_some(),
                    "this build never reads {name}; drop it, or run the fork that does with --bin-dir"
                );
                self.warnings.push(format!(
                    "{}: its build never reads {name}, so that setting has no effect",
                    typed.title()
                ));
            }
        }
        let passed_files = passed_files(&variant)?;
        let devices = build
            .as_ref()
            .map(|build| self.devices_of(build, &variant))
            .transpose()?;
        let key = digest::of_value(&(
            &self.machine,
            &weights.identity,
            variant.runtime_keys(),
            build.as_ref().map(|build| &build.sha256),
            devices,
            passed_files
                .iter()
                .map(|file| &file.sha256)
                .collect::<Vec<_>>(),
        ));
        Ok(Subject {
            variant,
            weights,
            build,
            timeout: self.request.timeout,
            passed_files,
            program_sha256: digest::of_this_program()?,
            key,
        })
    }

    /// A build has its own GPU backends, so the linked llama.cpp cannot tell where it will run.
    fn devices_of(&mut self, build: &Build, variant: &Variant) -> Result<Vec<String>> {
        if self.request.executor != Executor::Local {
            return Ok(Vec::new());
        }
        let environment = variant.environment();
        let key = format!("{} {environment:?}", build.sha256);
        let mut devices = remembered(&mut self.devices, key, || build.devices(&environment))?;
        devices.push(format!("{:?}", environment::device_choice()));
        Ok(devices)
    }
}

/// A flag that is passed on may name a file, such as an adapter, whose contents then matter.
fn passed_files(variant: &Variant) -> Result<Vec<PinnedFile>> {
    let paths = variant
        .placement
        .passed_on
        .values()
        .chain(variant.placement.env.values())
        .map(std::path::Path::new)
        .filter(|path| path.is_file());
    PinnedFile::all(paths)
}
