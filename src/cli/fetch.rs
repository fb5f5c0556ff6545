//! `refract fetch`.

use super::Exit;
use super::machine::{MODEL_HELP, Machine};
use super::output::print;
use crate::disk::{self, digest};
use crate::model::{ModelFile, wikitext};
use crate::run::locate_model;
use crate::spec::Variant;
use crate::spec::flag::{path, spec};
use anyhow::{Result, ensure};
use clap::Args;
use std::fs::File;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Fetch {
    #[arg(value_name = "MODEL", help = MODEL_HELP)]
    model: Option<String>,
    /// Quantize it to this type, such as q4_k_m
    #[arg(long, value_name = "TYPE", requires = "model")]
    quant: Option<String>,
    /// An importance matrix for that quant, or auto to make one
    #[arg(long, value_name = "FILE", value_parser = path, requires = "quant")]
    imatrix: Option<PathBuf>,
    /// Make the weights of this spec from it, such as experts=ternary,quant=q8_0
    #[arg(long, value_name = "SPEC", value_parser = spec, requires = "model", conflicts_with = "quant")]
    weights: Option<Variant>,
    /// Copy the model here, where pruning the cache leaves it alone
    #[arg(short, long, value_name = "FILE", value_parser = path, requires = "model")]
    output: Option<PathBuf>,
    /// Unpack WikiText-2 here in place of the cache
    #[arg(
        long,
        value_name = "DIR",
        value_parser = path,
        conflicts_with = "model",
        hide_short_help = true
    )]
    cache_dir: Option<PathBuf>,
}

impl Fetch {
    /// Prints the path of the file, once it is there.
    pub fn run(self) -> Result<Exit> {
        let file = match (&self.model, &self.output) {
            (None, _) => self.wikitext()?,
            (Some(model), None) => self.model_file(model)?.path().into(),
            (Some(model), Some(target)) => copy(&self.model_file(model)?, target)?,
        };
        print(&format!("{}\n", file.display()))?;
        Ok(Exit::Done)
    }

    fn wikitext(&self) -> Result<PathBuf> {
        match &self.cache_dir {
            Some(folder) => wikitext::fetch(folder),
            None => wikitext::fetch(&crate::disk::cache_folder()?),
        }
    }

    fn model_file(&self, model: &str) -> Result<ModelFile> {
        let mut variant = self.weights.clone().unwrap_or_default();
        if let Some(quant) = &self.quant {
            variant.recipe.imatrix = self.imatrix.clone();
            variant.set("quant", quant)?;
        }
        let only_weights = Variant {
            recipe: variant.recipe.clone(),
            ..Variant::default()
        };
        ensure!(
            variant == only_weights,
            "--weights takes only the keys that make weights, such as quant and experts"
        );
        let source = locate_model(Some(model))?;
        if !variant.recipe.makes_weights() {
            return Ok(source);
        }
        Ok(Machine::default().weights(source, &variant)?.file)
    }
}

/// A pasted command names the target, so another file of that name is not replaced.
fn copy(model: &ModelFile, target: &Path) -> Result<PathBuf> {
    ensure!(
        model.shards.len() == 1,
        "-o takes only a model of one file; copy the shards that are printed without it"
    );
    if target.exists() {
        ensure!(
            digest::of_file(target)? == digest::of_file(model.path())?,
            "{} is there already, and is another file; remove it, or give -o another name",
            target.display()
        );
    } else {
        let mut source = File::open(model.path())?;
        disk::write_with(target, |out| Ok(std::io::copy(&mut source, out)?))?;
    }
    Ok(std::path::absolute(target)?)
}
