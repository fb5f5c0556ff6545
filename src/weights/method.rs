//! The kinds of weights that can be made.
//!
//! A kind is a module with two functions: `plan`, which checks a recipe and gives its identity, and
//! `make`, which writes the file. This is the only place that lists them.

use super::{Resources, preset, ternary};
use crate::model::ModelFile;
use crate::spec::Recipe;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// A checked recipe of one kind, which a worker can carry out from any folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Method {
    Quant(preset::Options),
    Ternary(ternary::Options),
}

/// What is known of a file before it is made.
pub struct Plan {
    pub method: Method,
    /// The file's key in the cache: a hash of everything that decides its bytes.
    pub identity: String,
    /// What the file's name ends in.
    pub suffix: String,
    pub rough_bytes: u64,
}

/// The paths and resources for making one file.
pub struct Making<'a> {
    pub source: &'a Path,
    /// The temporary file to write.
    pub target: &'a Path,
    /// Where `target` is moved once it is whole. A method may keep files of its own beside it.
    pub path_in_cache: &'a Path,
    pub resources: Resources,
}

impl Plan {
    /// `None` if the recipe leaves the source as it is.
    pub fn of(source: &ModelFile, recipe: &Recipe) -> Result<Option<Self>> {
        // Beside ternary experts, `quant` is the type of the other weights and not a preset.
        let plan = if recipe.ternary_pct.is_some() {
            ternary::recipe::plan(source, recipe)?
        } else if let Some(options) = preset::Options::of_recipe(recipe)? {
            preset::plan(source, options)?
        } else {
            return Ok(None);
        };
        Ok(Some(plan))
    }
}

impl Method {
    /// Writes the target, and returns the warnings from making it.
    pub fn make(&self, making: &Making) -> Result<Vec<String>> {
        match self {
            Self::Quant(options) => preset::make(options, making),
            Self::Ternary(options) => ternary::recipe::make(options, making),
        }
    }
}
