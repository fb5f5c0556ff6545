//! `refract fetch`.

use super::Exit;
use super::machine::Machine;
use super::output::print;
use crate::model::wikitext;
use crate::run::locate_model;
use crate::spec::Variant;
use crate::spec::flag::path;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Fetch {
    /// A GGUF, a folder of safetensors, hf:owner/name[:QUANT|/file.gguf][@revision] or
    /// ollama:name[:tag]
    #[arg(value_name = "MODEL")]
    model: Option<String>,
    /// Quantize it to this type, such as q4_k_m
    #[arg(long, value_name = "TYPE", requires = "model")]
    quant: Option<String>,
    /// An importance matrix for that quant, or auto to make one
    #[arg(long, value_name = "FILE", value_parser = path, requires = "quant")]
    imatrix: Option<PathBuf>,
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
        let file = match (&self.model, &self.quant) {
            (None, _) => self.wikitext()?,
            (Some(model), None) => locate_model(Some(model))?.path().into(),
            (Some(model), Some(quant)) => self.quantized(model, quant)?,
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

    fn quantized(&self, model: &str, quant: &str) -> Result<PathBuf> {
        let mut variant = Variant::default();
        variant.recipe.imatrix = self.imatrix.clone();
        variant.set("quant", quant)?;
        let source = locate_model(Some(model))?;
        let quantized = Machine::default().weights(source, &variant)?;
        Ok(quantized.file.path().into())
    }
}
