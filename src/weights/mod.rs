//! A variant's weights: a file as it is, or one made from it once and cached under its recipe.

pub mod imatrix;
pub mod probe;
pub mod ternary;

use crate::disk::digest;
use crate::disk::pinned::{self, PinnedFile};
use crate::llama::quantize::{Preset, quantize};
use crate::model::{ModelFile, cached};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use ternary::Ternary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights {
    pub source: PathBuf,
    shards: Vec<PinnedFile>,
    /// The hash of the file, or of the recipe, so that planning never has to make anything.
    pub identity: String,
    made: Option<Made>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Made {
    path: PathBuf,
    rough_bytes: u64,
    recipe: Recipe,
    /// The importance matrix or the calibration text.
    recipe_files: Vec<PinnedFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Recipe {
    Quant {
        name: String,
        imatrix: Option<PathBuf>,
    },
    Ternary(ternary::Options),
}

impl Weights {
    pub fn of(source: &ModelFile, asked: &crate::spec::Recipe) -> Result<Self> {
        let hash = source.hash()?;
        let shards = source.pins()?.to_vec();
        let recipe_files = asked.imatrix.iter().chain(&asked.calibration);
        let recipe_files = PinnedFile::all(recipe_files.filter(|path| path.is_file()))?;
        let (identity, suffix, rough_bytes, recipe) = if asked.ternary_pct.is_some() {
            let options = ternary::Options::of_recipe(asked)?;
            (
                options.identity(source)?,
                "ternary",
                ternary::needs(source, &options, 1)?.output_bytes,
                Recipe::Ternary(options),
            )
        } else if let Some(name) = &asked.quant {
            let bits = Preset::named(name, asked.imatrix.is_some())?.rough_bits;
            let importance = asked
                .imatrix
                .as_deref()
                .map(|path| imatrix::read(path).and_then(|_| digest::of_file(path)))
                .transpose()?;
            let recipe = Recipe::Quant {
                name: name.clone(),
                imatrix: asked
                    .imatrix
                    .as_deref()
                    .map(std::path::absolute)
                    .transpose()?,
            };
            (
                digest::of_value(&(crate::llama::BINDINGS, hash, name, importance)),
                name.as_str(),
                (source.parameters() as f64 * bits / 8.0) as u64,
                recipe,
            )
        } else {
            return Ok(Self {
                source: source.path().into(),
                shards,
                identity: hash,
                made: None,
            });
        };
        let name = source.name().replace([':', '/'], "-");
        let stem = crate::pattern!(r"(?i)(-b?f16)?(-\d{5}-of-\d{5})?\.gguf$").replace(&name, "");
        let path = cached::path_for(&identity, &format!("{stem}-{suffix}"))?;
        let made = Made {
            path,
            rough_bytes,
            recipe,
            recipe_files,
        };
        Ok(Self {
            source: source.path().into(),
            shards,
            identity,
            made: Some(made),
        })
    }

    /// The disk that making the file would still take.
    pub fn bytes_to_make(&self) -> u64 {
        self.made
            .as_ref()
            .filter(|made| !made.path.exists())
            .map_or(0, |made| made.rough_bytes)
    }

    /// The file, made if need be, and the warnings from making it.
    pub fn ensure(&self, threads: usize, ram: Option<u64>) -> Result<(ModelFile, Vec<String>)> {
        let Some(made) = &self.made else {
            return Ok((
                ModelFile::open_pinned(&self.source, &self.shards)?,
                Vec::new(),
            ));
        };
        let warnings = cached::ensure(&made.path, made.rough_bytes, |target| {
            let inputs = pinned::confirm_all(&[&self.shards[..], &made.recipe_files].concat())?;
            let warnings = self.make(made, target, ternary::Resources { threads, ram })?;
            pinned::check_all_untouched(&inputs)?;
            Ok(warnings)
        })?;
        Ok((ModelFile::open(&made.path)?, warnings))
    }

    fn make(
        &self,
        made: &Made,
        target: &Path,
        resources: ternary::Resources,
    ) -> Result<Vec<String>> {
        match &made.recipe {
            Recipe::Quant { name, imatrix } => {
                let importance = imatrix
                    .as_deref()
                    .map(imatrix::read)
                    .transpose()?
                    .unwrap_or_default();
                let preset = Preset::named(name, imatrix.is_some())?;
                let mut warnings =
                    quantize(&self.source, target, preset, &importance, resources.threads)?;
                if ModelFile::open_headers(&self.source)?.is_quantized() {
                    warnings.push("it was made from weights that are already quantized, and is no better than those; make it from the f16 or bf16 model".into());
                }
                Ok(warnings)
            }
            Recipe::Ternary(options) => {
                // Under a name of its own, so that an interrupted conversion resumes.
                let converted = made.path.with_extension("converted");
                let source = ModelFile::open(&self.source)?;
                let report = ternary::convert(&source, &converted, options, resources)?;
                crate::disk::write(
                    &made.path.with_extension("report"),
                    serde_json::to_vec(&report)?,
                )?;
                std::fs::rename(converted, target)?;
                Ok(report.warnings)
            }
        }
    }

    pub fn ternary_report(&self) -> Option<Ternary> {
        serde_json::from_slice(
            &std::fs::read(self.made.as_ref()?.path.with_extension("report")).ok()?,
        )
        .ok()
    }
}
