//! Turns a choice of types into files on disk, and says what they hold.

use super::options::Options;
use super::parts::all_in_q4_0;
use super::record::{MadeBy, QuantizedFile, TypeShare};
use crate::disk;
use crate::ggml::TensorType;
use crate::llama::quantize::Preset;
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::weights::output::{self, Layout, MatrixOrigin, Origin, QuantName};
use crate::wording::{file_name, without_home};
use anyhow::Result;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

/// A type for every tensor, and where that choice came from.
pub struct Design {
    pub tensors: Vec<Tensor>,
    pub made_by: MadeBy,
    /// The stock preset that it is, or is nearest to.
    pub preset: Preset,
}

/// What is the same in every output of a job.
pub struct Packaging<'a> {
    pub source: &'a ModelFile,
    pub options: &'a Options,
    pub matrix: Option<MatrixOrigin>,
}

impl Design {
    fn is_stock(&self, options: &Options) -> bool {
        self.made_by.keeps_to_a_preset() && !self.has_feedback(options)
    }

    /// Stock that won is written as it was measured.
    pub fn has_feedback(&self, options: &Options) -> bool {
        options.has_feedback() && self.made_by != MadeBy::StockWon
    }

    pub fn bits_per_weight(&self) -> f64 {
        let bytes: u64 = self.tensors.iter().map(|tensor| tensor.bytes).sum();
        let weights: u64 = self.tensors.iter().map(Tensor::values).sum();
        8.0 * bytes as f64 / weights as f64
    }
}

impl Packaging<'_> {
    pub fn layout(&self, design: &Design) -> Result<Layout> {
        let origin = Origin {
            source: self.source,
            matrix: self.matrix.as_ref(),
            method: match design.made_by {
                MadeBy::Measured => "measured",
                MadeBy::Preset | MadeBy::StockWon => "preset",
                MadeBy::Recipe => "recipe",
            },
            has_feedback: design.has_feedback(self.options),
            preset: design.preset,
        };
        let split_bytes = self.options.split_bytes;
        Layout::new(&origin.metadata()?, design.tensors.clone(), split_bytes)
    }

    pub fn target(&self, design: &Design) -> PathBuf {
        let name = QuantName {
            preset: design.preset.name,
            bits_per_weight: (!design.is_stock(self.options)).then(|| design.bits_per_weight()),
        };
        let Options {
            destination,
            inputs,
            ..
        } = self.options;
        destination.target(self.source, &name, inputs)
    }

    /// Writes the model, and its recipe unless it was asked for as a preset.
    pub fn write(
        &self,
        design: &Design,
        bytes_of: impl Fn(&Tensor) -> Result<Vec<u8>>,
    ) -> Result<QuantizedFile> {
        let target = self.target(design);
        let layout = self.layout(design)?;
        layout.write(self.source, &target, bytes_of)?;

        let recipe_path = output::recipe_path(&target);
        let has_recipe = design.made_by != MadeBy::Preset;
        let is_recipe = |input: &PathBuf| disk::is_same_file(input, &recipe_path);
        if has_recipe && !self.options.inputs.iter().any(is_recipe) {
            let quantizable = self.quantizable_names()?;
            let is_named = |tensor: &Tensor| quantizable.contains(&tensor.name);
            layout.write_recipe(&recipe_path, is_named)?;
        }
        Ok(QuantizedFile {
            name: file_name(&target),
            paths: layout
                .paths(&target)
                .iter()
                .map(|path| shown(path))
                .collect(),
            recipe_path: has_recipe.then(|| shown(&recipe_path)),
            bytes: layout.bytes(),
            budget_bytes: None,
            max_kld: None,
            bits_per_weight: design.bits_per_weight(),
            made_by: design.made_by,
            error_feedback: design.has_feedback(self.options),
            preset: design.preset.name.into(),
            types: type_shares(&design.tensors)?,
            check: None,
        })
    }

    fn quantizable_names(&self) -> Result<HashSet<String>> {
        let mut planned = all_in_q4_0(self.source)?;
        planned.retain(|tensor| tensor.kind() == Some(TensorType::Q4_0));
        Ok(planned.into_iter().map(|tensor| tensor.name).collect())
    }
}

/// A path as a record holds it.
pub fn shown(path: &Path) -> String {
    without_home(&path.to_string_lossy())
}

fn type_shares(tensors: &[Tensor]) -> Result<Vec<TypeShare>> {
    let mut by_type = BTreeMap::new();
    for tensor in tensors {
        let kind = tensor.known_kind()?;
        let share = by_type.entry(kind).or_insert_with(|| TypeShare {
            kind: kind.to_string(),
            tensors: 0,
            bytes: 0,
        });
        share.tensors += 1;
        share.bytes += tensor.bytes;
    }
    let mut shares = Vec::from_iter(by_type.into_values());
    shares.sort_by_key(|share| Reverse(share.bytes));
    Ok(shares)
}
