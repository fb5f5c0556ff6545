//! A variant's weights: a file as it is, one that is still to be downloaded, or one that is made
//! from a file once and cached under its recipe.
//!
//! Each kind of recipe has a module of its own, and `method` chooses among them.

pub mod calibration;
mod encoder;
mod feedback;
pub mod imatrix;
mod method;
pub mod output;
mod overlap;
pub mod overrides;
pub mod preset;
pub mod probe;
pub mod quantize;
pub mod ternary;
mod watching;

use crate::disk::pinned::{self, PinnedFile};
use crate::input::corpus::Corpus;
use crate::model::{Awaited, ModelFile, Outline, cached};
use crate::spec::Recipe;
use anyhow::Result;
use method::{Making, Method, Plan};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The weights that a variant runs, which need not exist yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights {
    /// The model that was named.
    pub source: PathBuf,
    shards: Vec<PinnedFile>,
    /// The hash of the file, or of the recipe, so that planning never has to make anything.
    pub identity: String,
    /// `None` if the source runs as it is.
    made: Option<Made>,
    /// For a source that was not here when the run was planned. It then has no recipe.
    awaited: Option<Awaited>,
}

/// A file in the cache, and how to make it if it is not there.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Made {
    path: PathBuf,
    rough_bytes: u64,
    recipe: Method,
    /// The importance matrix or the calibration text.
    recipe_files: Vec<PinnedFile>,
}

/// What making weights may use of the machine.
#[derive(Clone, Copy)]
pub struct Resources {
    pub threads: usize,
    /// A budget in bytes.
    pub ram: Option<u64>,
}

/// The file that holds a variant's weights.
pub struct WeightsFile {
    pub file: ModelFile,
    /// From making it, whenever that was.
    pub warnings: Vec<String>,
}

impl Weights {
    /// Checks the recipe and works out its identity, but makes nothing.
    pub fn of(source: &ModelFile, recipe: &Recipe) -> Result<Self> {
        let mut weights = Self {
            source: source.path().into(),
            identity: source.hash()?,
            shards: source.pins()?.to_vec(),
            made: None,
            awaited: None,
        };
        let recipe_files = PinnedFile::all(recipe.files().filter(|path| path.is_file()))?;
        if let Some(plan) = Plan::of(source, recipe)? {
            weights.made = Some(Made {
                path: path_in_cache(source, &plan)?,
                rough_bytes: plan.rough_bytes,
                recipe: plan.method,
                recipe_files,
            });
            weights.identity = plan.identity;
        }
        Ok(weights)
    }

    /// A model on the hub, as it is.
    pub fn awaiting(awaited: Awaited) -> Self {
        Self {
            source: awaited.path().into(),
            shards: Vec::new(),
            identity: awaited.hash.clone(),
            made: None,
            awaited: Some(awaited),
        }
    }

    /// The file that runs, whether or not it exists.
    pub fn path(&self) -> &Path {
        self.made.as_ref().map_or(&self.source, |made| &made.path)
    }

    /// The file's hash, if that is known without making it.
    pub fn known_hash(&self) -> Option<&str> {
        self.made.is_none().then_some(&self.identity)
    }

    /// The files that making or downloading them would add.
    pub fn missing_files(&self) -> Vec<PathBuf> {
        match (&self.made, &self.awaited) {
            (Some(made), _) if !made.path.exists() => vec![made.path.clone()],
            (_, Some(awaited)) => awaited.missing_files(),
            _ => Vec::new(),
        }
    }

    /// Whether they are still to be made or downloaded.
    pub fn are_missing(&self) -> bool {
        !self.missing_files().is_empty()
    }

    /// About how much disk that would take.
    pub fn missing_bytes(&self) -> u64 {
        match (&self.made, &self.awaited) {
            (Some(made), _) if !made.path.exists() => made.rough_bytes,
            (_, Some(awaited)) => awaited.missing_bytes(),
            _ => 0,
        }
    }

    /// Whether they came from the hub during this run, or still have to.
    pub fn are_awaited(&self) -> bool {
        self.awaited.is_some()
    }

    /// Fetches what [`Self::ensure`] cannot, since a worker may have no network.
    pub fn download(&self) -> Result<()> {
        self.awaited.as_ref().map_or(Ok(()), Awaited::download)
    }

    /// Whether [`Self::outline`] is exact. A ternary conversion chooses its layers as it goes.
    pub fn has_exact_outline(&self) -> bool {
        let is_preset = |made: &Made| matches!(made.recipe, Method::Quant(_));
        self.made.as_ref().is_none_or(is_preset)
    }

    /// The header that the file has or will have. Where that cannot be known, it is the source's.
    pub fn outline(&self) -> Result<Outline> {
        let source = match &self.awaited {
            Some(awaited) => awaited.open_header()?,
            None => ModelFile::open_pinned(&self.source, &self.shards)?,
        };
        let tensors = match self.made.as_ref().map(|made| &made.recipe) {
            Some(Method::Quant(options)) => preset::planned_tensors(options, &source)?,
            _ => source.tensors().cloned().collect(),
        };
        Outline::write(&source.metadata, tensors)
    }

    /// For weights without an exact outline: about what share of the source's size they have.
    pub fn rough_share_of(&self, outline: &ModelFile) -> f64 {
        match &self.made {
            Some(made) if !self.has_exact_outline() => {
                made.rough_bytes as f64 / outline.weight_bytes() as f64
            }
            _ => 1.0,
        }
    }

    fn open_source(&self) -> Result<ModelFile> {
        match &self.awaited {
            Some(awaited) => awaited.open(),
            None => ModelFile::open_pinned(&self.source, &self.shards),
        }
    }

    /// The file, made if need be.
    pub fn ensure(&self, resources: Resources) -> Result<WeightsFile> {
        let Some(made) = &self.made else {
            return Ok(WeightsFile {
                file: self.open_source()?,
                warnings: Vec::new(),
            });
        };
        let warnings = cached::ensure(&made.path, made.rough_bytes, |target| {
            let pinned_inputs = [&self.shards[..], &made.recipe_files].concat();
            let inputs = pinned::confirm_all(&pinned_inputs)?;
            let warnings = made.recipe.make(&Making {
                source: &self.source,
                target,
                path_in_cache: &made.path,
                resources,
            })?;
            pinned::check_all_untouched(&inputs)?;
            Ok(warnings)
        })?;
        let file = ModelFile::open(&made.path)?;
        Ok(WeightsFile { file, warnings })
    }

    /// What the conversion recorded, if these weights have been made with ternary experts.
    pub fn ternary_report(&self) -> Option<ternary::Ternary> {
        ternary::recipe::report_of(&self.made.as_ref()?.path)
    }
}

/// The file is named after its source.
fn path_in_cache(source: &ModelFile, plan: &Plan) -> Result<PathBuf> {
    let name = format!("{}-{}", source.stem(), plan.suffix);
    cached::path_for(&plan.identity, &name)
}

/// A warning, if a recipe calibrates on text that is also to be scored.
pub fn overlap_of(recipe: &Recipe, scored: impl FnOnce() -> Corpus) -> Result<Option<String>> {
    if recipe.ternary_pct.is_some() {
        return ternary::Options::of_recipe(recipe)?.overlap_with(&scored());
    }
    match imatrix::Source::of_recipe(recipe)? {
        Some(matrix) => matrix.overlap_with(&scored()),
        None => Ok(None),
    }
}
