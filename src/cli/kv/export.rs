//! `refract kv export`.

use crate::cli::Exit;
use crate::cli::output::print;
use crate::kv_state::export::{self, KOrder};
use crate::kv_state::file::Saved;
use crate::report::kv as report;
use crate::run::locate_model;
use crate::spec::flag::path;
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

pub const EXAMPLE: &str = "Example:\n  refract kv export manual.kv -o manual.safetensors";

#[derive(Args)]
pub struct Export {
    /// A file that kv save wrote
    #[arg(value_parser = path)]
    state: PathBuf,
    /// The file to write
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
    file: PathBuf,
    /// Refuse the state unless it is this model's
    #[arg(short, long, value_name = "MODEL")]
    model: Option<String>,
    /// Keep K's values in GGUF's order, in place of that of transformers
    #[arg(long)]
    gguf_order: bool,
}

impl Export {
    pub fn run(self) -> Result<Exit> {
        let saved = Saved::open(&self.state)?;
        if let Some(model) = &self.model {
            ensure!(
                saved.header.is_from(&locate_model(Some(model))?)?,
                "the state was saved from another model, {}; drop -m",
                saved.header.model
            );
        }
        let k_order = if self.gguf_order {
            KOrder::Gguf
        } else {
            KOrder::Transformers
        };
        let tensors = export::write(&saved, &self.file, k_order)?;
        print(&report::exported(&tensors, &saved.header.shape))?;
        Ok(Exit::Done)
    }
}
