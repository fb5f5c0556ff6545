//! Weights quantized by one of llama-quantize's presets, such as `q4_k_m`, with any overrides.

use super::imatrix::{self, Imatrix};
use super::method::{Making, Method, Plan};
use super::overrides;
use crate::disk::digest;
use crate::llama::BINDINGS;
use crate::llama::quantize::{Importance, Mix, Overrides, Preset};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::spec::{Recipe, Variant, is_float_type};
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// What the tensors get that a recipe file does not name, if no preset is given.
const UNDER_RECIPE_FILE: &str = "q8_0";

/// A preset's name, what departs from it, and the importance matrix that guides it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub name: String,
    pub overrides: Overrides,
    pub imatrix: Option<imatrix::Source>,
}

impl Options {
    /// `None` if the recipe names neither a preset nor a recipe file.
    pub fn of_recipe(recipe: &Recipe) -> Result<Option<Self>> {
        let name = match (&recipe.quant, &recipe.tensor_type_file) {
            (Some(name), _) => name,
            (None, Some(_)) => UNDER_RECIPE_FILE,
            (None, None) => return Ok(None),
        };
        let options = Self {
            name: name.into(),
            overrides: overrides::of_recipe(recipe)?,
            imatrix: imatrix::Source::of_recipe(recipe)?,
        };
        ensure!(
            options.overrides.rules.is_empty() || !is_float_type(name),
            "llama.cpp ignores types for single tensors beside {name}; use q8_0 in its place"
        );
        Ok(Some(options))
    }

    pub fn mix(&self) -> Result<Mix> {
        Ok(Mix {
            preset: Preset::named(&self.name, self.imatrix.is_some())?,
            overrides: self.overrides.clone(),
            has_imatrix: self.imatrix.is_some(),
        })
    }
}

/// Checks the options, and gives the identity of the result.
pub fn plan(source: &ModelFile, options: Options) -> Result<Plan> {
    let preset = options.mix()?.preset;
    overrides::check(&options.overrides, source)?;
    let imatrix = options.imatrix.as_ref();
    let imatrix_hash = imatrix.map(|matrix| matrix.identity(source)).transpose()?;

    let mut identity = digest::of_value(&(BINDINGS, source.hash()?, &options.name, imatrix_hash));
    let mut suffix = options.name.clone();
    if !options.overrides.is_empty() {
        identity = digest::of_value(&(identity, &options.overrides));
        suffix += "-custom";
    }
    Ok(Plan {
        method: Method::Quant(options),
        identity,
        suffix,
        rough_bytes: (source.parameters() as f64 * preset.rough_bits / 8.0) as u64,
    })
}

/// The tensors that [`make`] would write.
pub fn planned_tensors(options: &Options, source: &ModelFile) -> Result<Vec<Tensor>> {
    Ok(options.mix()?.plan(source)?.tensors)
}

/// Quantizes the source, and returns the warnings.
pub fn make(options: &Options, making: &Making) -> Result<Vec<String>> {
    let source = ModelFile::open(making.source)?;
    let threads = making.resources.threads;
    let mut warnings = overrides::check(&options.overrides, &source)?;

    let mut matrix = Imatrix::default();
    if let Some(wanted) = &options.imatrix {
        let mut placed = Variant::default();
        placed.placement.ram = making.resources.ram;
        let file = wanted.ensure(&source, &placed, threads)?;
        matrix = imatrix::read(&file.path)?;
        warnings.extend(file.warnings);
    }

    let mix = options.mix()?;
    check_importance(&mix.plan(&source)?.tensors, &matrix)?;
    let importance = importance_of(&matrix);
    warnings.extend(mix.quantize(source.path(), making.target, &importance, threads)?);
    warnings.extend(warning_if_quantized(&source));
    Ok(warnings)
}

fn importance_of(matrix: &Imatrix) -> Vec<Importance<'_>> {
    let mut importance = Vec::new();
    for (tensor, entry) in &matrix.entries {
        importance.push(Importance {
            tensor,
            means: &entry.means,
        });
    }
    importance
}

/// Refuses to write a tensor in a type that needs the importance which the matrix lacks for it.
pub fn check_importance(planned: &[Tensor], matrix: &Imatrix) -> Result<()> {
    for tensor in planned {
        // llama-quantize lets the embeddings and the head go without, where ggml can.
        let kind = tensor.known_kind()?;
        let can_go_without = tensor.layer().is_none() && !kind.aborts_without_importance();
        if kind.needs_importance() && !can_go_without && !matrix.covers(tensor) {
            bail!(
                "the importance matrix has no entry for {}, which {kind} cannot do without; \
                 make one from this model with refract imatrix, or give that tensor another type",
                tensor.name
            );
        }
    }
    Ok(())
}

pub fn warning_if_quantized(source: &ModelFile) -> Option<String> {
    let warning = "it was made from weights that are already quantized, and is no better than \
                   those; make it from the f16 or bf16 model";
    source.is_quantized().then(|| warning.into())
}
