//! Saves the weights that a sweep made, out of the cache and under their conventional names.

use super::{Destination, Layout, MatrixOrigin, Origin, QuantName};
use crate::model::gguf::Metadata;
use crate::model::{ModelFile, TensorData};
use crate::spec::{Recipe, Variant};
use crate::weights::{Resources, Weights, imatrix, preset};
use anyhow::Result;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Fills one folder.
pub struct Keeper {
    destination: Destination,
    resources: Resources,
    /// The identities of the weights that are saved.
    saved: HashSet<String>,
    /// Two recipes can have one name, as a preset with and without a matrix has.
    written: Vec<PathBuf>,
}

impl Keeper {
    pub fn new(folder: &Path, resources: Resources) -> Self {
        Self {
            destination: Destination::folder(folder),
            resources,
            saved: HashSet::new(),
            written: Vec::new(),
        }
    }

    /// Saves what a recipe makes of `source`, and returns the path. `None` if it makes nothing, or
    /// nothing new.
    pub fn keep(&mut self, source: &ModelFile, recipe: &Recipe) -> Result<Option<PathBuf>> {
        let weights = Weights::of(source, recipe)?;
        if !recipe.makes_weights() || !self.saved.insert(weights.identity.clone()) {
            return Ok(None);
        }
        let made = weights.ensure(self.resources)?.file;

        let mut name = QuantName {
            preset: "ternary",
            bits_per_weight: Some(made.bits_per_weight()),
        };
        let mut metadata = made.metadata.clone();
        let quant = preset::Options::of_recipe(recipe)?.filter(|_| recipe.ternary_pct.is_none());
        if let Some(quant) = &quant {
            name.preset = &quant.name;
            name.bits_per_weight = name.bits_per_weight.filter(|_| recipe.overrides_types());
            metadata = self.metadata_of(source, quant)?;
        }

        let target = self.destination.target(source, &name, &self.written);
        let data = TensorData::open(&made)?;
        let layout = Layout::new(&metadata, made.tensors().cloned().collect(), None)?;
        layout.write(source, &target, |tensor| data.read_whole(tensor))?;
        self.written.push(target.clone());
        Ok(Some(target))
    }

    fn metadata_of(&self, source: &ModelFile, quant: &preset::Options) -> Result<Metadata> {
        let mut matrix = None;
        if let Some(wanted) = &quant.imatrix {
            let file = wanted.ensure(source, &Variant::default(), self.resources.threads)?;
            matrix = Some(MatrixOrigin::of(&file.path, &imatrix::read(&file.path)?)?);
        }
        let origin = Origin {
            source,
            matrix: matrix.as_ref(),
            method: if quant.overrides.is_empty() {
                "preset"
            } else {
                "recipe"
            },
            has_feedback: false,
            preset: quant.mix()?.preset,
        };
        origin.metadata()
    }
}
