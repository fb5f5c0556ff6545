//! A variant's weights: a file as it is, or one made from it once and cached under its recipe.
//!
//! Each kind of recipe has a module of its own, and `method` chooses among them.

pub mod imatrix;
mod method;
mod preset;
pub mod probe;
pub mod ternary;

use crate::disk::pinned::{self, PinnedFile};
use crate::model::{ModelFile, cached};
use crate::spec::Recipe;
use anyhow::Result;
use method::{Making, Method, Plan};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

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

    /// The disk that making the file would still take.
    pub fn bytes_to_make(&self) -> u64 {
        match &self.made {
            Some(made) if !made.path.exists() => made.rough_bytes,
            _ => 0,
        }
    }

    /// The file, made if need be.
    pub fn ensure(&self, resources: Resources) -> Result<WeightsFile> {
        let Some(made) = &self.made else {
            return Ok(WeightsFile {
                file: ModelFile::open_pinned(&self.source, &self.shards)?,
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

/// The file is named after its source, less the float type and the shard's number.
fn path_in_cache(source: &ModelFile, plan: &Plan) -> Result<PathBuf> {
    let name = source.name().replace([':', '/'], "-");
    let stem = crate::pattern!(r"(?i)(-b?f16)?(-\d{5}-of-\d{5})?\.gguf$").replace(&name, "");
    cached::path_for(&plan.identity, &format!("{stem}-{}", plan.suffix))
}
