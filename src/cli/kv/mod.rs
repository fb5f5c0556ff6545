//! `refract kv`, with a file for each of its commands.

mod diff;
mod export;
mod inspect;
mod restore;
mod save;
mod ttft;

use super::Exit;
use super::machine::{Runnable, Runtime};
use crate::kv_state::Runner;
use crate::spec::flag::path;
use crate::{disk, input};
use anyhow::Result;
use clap::{Args, Subcommand};
use std::path::PathBuf;

/// A larger file is refused rather than read into memory.
const MAX_PROMPT_BYTES: u64 = 256 << 20;

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Kv {
    /// Prefill a prompt and save the cache
    #[command(after_help = save::EXAMPLE)]
    Save(save::Save),
    /// Continue from a saved cache
    ///
    /// A prompt that starts as the saved one does is the whole prompt; any other is appended
    #[command(after_help = restore::EXAMPLE)]
    Restore(restore::Restore),
    /// Show the cache's shape and its bytes for each token, for a model or a state
    #[command(after_help = inspect::EXAMPLE)]
    Inspect(inspect::Inspect),
    /// Write a state's K and V as safetensors, dequantized and un-rotated
    #[command(after_help = export::EXAMPLE)]
    Export(export::Export),
    /// Compare a candidate's cache with the reference's, by layer and head
    #[command(after_help = diff::EXAMPLE)]
    Diff(diff::Diff),
    /// Time the first new token, cold against restored from disk
    #[command(after_help = ttft::EXAMPLE)]
    Ttft(ttft::Ttft),
}

impl Kv {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Save(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Ttft(command) => command.run(),
        }
    }
}

#[derive(Args)]
struct Prompt {
    /// The prompt, given as it is: no chat template is applied
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(short, long, value_name = "FILE", value_parser = path, conflicts_with = "prompt")]
    file: Option<PathBuf>,
}

impl Prompt {
    /// `None` if neither flag was given.
    fn text(&self) -> Result<Option<String>> {
        let text = match (&self.file, &self.prompt) {
            (Some(file), _) => disk::text::read(file, MAX_PROMPT_BYTES)?,
            (None, Some(text)) => text.clone(),
            (None, None) => return Ok(None),
        };
        input::check_breaks(&text)?;
        Ok(Some(text))
    }
}

/// Loads the model and the variant that the flags name.
fn load(runtime: &Runtime) -> Result<Runner> {
    let Runnable { file, variant } = runtime.open()?;
    Runner::load(file, variant, runtime.machine.threads())
}
