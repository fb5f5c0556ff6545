//! `refract kv save`.

use super::{Prompt, load};
use crate::cli::Exit;
use crate::cli::machine::Runtime;
use crate::cli::output::{json, print};
use crate::failure::OrBroke;
use crate::kv_state::{LiveCache, file};
use crate::report::kv as report;
use crate::spec::flag::path;
use anyhow::{Context, Result};
use clap::Args;
use std::path::PathBuf;

pub const EXAMPLE: &str =
    "Example:\n  refract kv save -m model.gguf --kv ctk=q8_0,ctv=q8_0 -f manual.txt -o manual.kv";

#[derive(Args)]
pub struct Save {
    /// The file to write
    #[arg(short = 'o', long = "output", value_name = "STATE", value_parser = path)]
    state: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    runtime: Runtime,
}

impl Save {
    pub fn run(self) -> Result<Exit> {
        let text = self.prompt.text()?;
        let text = text.context("no prompt was given; add -p TEXT or -f FILE")?;
        let runner = load(&self.runtime)?;
        let tokens = runner.model.vocab().prompt(&text)?;
        let LiveCache { mut engine, header } = runner.prefilled(&tokens)?;
        let bytes = file::save(&self.state, &header, &mut engine).or_broke()?;

        if self.json {
            print(&json(&report::saved_json(&header, bytes))?)?;
        } else {
            print(&report::saved(&header, bytes, &self.state))?;
        }
        Ok(Exit::Done)
    }
}
