//! `refract fetch`.

use super::machine::{Machine, Runtime};
use super::{Exit, path};
use crate::spec::Variant;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Fetch {
    /// A GGUF, a folder of safetensors, hf:owner/name[/file.gguf] or ollama:name[:tag]
    #[arg(value_name = "MODEL")]
    model: Option<String>,
    /// Quantize it to this type, such as q4_k_m
    #[arg(long, value_name = "TYPE", requires = "model")]
    quant: Option<String>,
    /// An importance matrix for that quant
    #[arg(long, value_name = "FILE", value_parser = path, requires = "quant")]
    imatrix: Option<PathBuf>,
    /// Unpack WikiText-2 here in place of the cache
    #[arg(long, value_name = "DIR", value_parser = path, conflicts_with = "model", hide_short_help = true)]
    cache_dir: Option<PathBuf>,
}

impl Fetch {
    pub fn run(self) -> Result<Exit> {
        let file = match (&self.model, &self.quant) {
            (None, _) => crate::model::wikitext::fetch(
                &self.cache_dir.map_or_else(crate::disk::cache_folder, Ok)?,
            )?,
            (Some(model), None) => super::machine::locate(Some(model))?.path().into(),
            (Some(_), Some(quant)) => {
                let mut variant = Variant::default();
                variant.recipe.imatrix = self.imatrix;
                variant.set("quant", quant)?;
                Runtime {
                    model: self.model,
                    kv: Some(variant),
                    machine: Machine::default(),
                }
                .open()?
                .0
                .path()
                .into()
            }
        };
        super::output::print(&format!("{}\n", file.display())).map(|()| Exit::Done)
    }
}
