//! Ternary experts as a kind of cached weights: what `experts=ternary` in a spec makes.

use super::{Options, Ternary, convert, needs};
use crate::model::ModelFile;
use crate::spec::Recipe;
use crate::weights::method::{Making, Method, Plan};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Checks that the source can be converted, and gives the identity of the result.
pub fn plan(source: &ModelFile, recipe: &Recipe) -> Result<Plan> {
    let options = Options::of_recipe(recipe)?;
    Ok(Plan {
        identity: options.identity(source)?,
        suffix: "ternary".into(),
        rough_bytes: needs(source, &options, 1)?.output_bytes,
        method: Method::Ternary(options),
    })
}

/// Converts the source, keeps the report beside the result, and returns the warnings.
pub fn make(options: &Options, making: &Making) -> Result<Vec<String>> {
    // Under a name of its own, so that an interrupted conversion resumes.
    let converted = making.path_in_cache.with_extension("converted");
    let source = ModelFile::open(making.source)?;
    let report = convert(&source, &converted, options, making.resources)?;
    let json = serde_json::to_vec(&report)?;
    crate::disk::write(&report_path(making.path_in_cache), json)?;
    std::fs::rename(converted, making.target)?;
    Ok(report.warnings)
}

/// The report that [`make`] kept, if it made this file.
pub fn report_of(path_in_cache: &Path) -> Option<Ternary> {
    let json = std::fs::read(report_path(path_in_cache)).ok()?;
    serde_json::from_slice(&json).ok()
}

fn report_path(path_in_cache: &Path) -> PathBuf {
    path_in_cache.with_extension("report")
}
