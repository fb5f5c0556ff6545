//! `refract kv restore`.

use super::Prompt;
use crate::cli::Exit;
use crate::cli::generation::{Echo, Generation, stream};
use crate::cli::machine::{Runnable, Runtime};
use crate::cli::output::{json, print};
use crate::kv_state::file::{Header, Saved};
use crate::kv_state::{Runner, restoring};
use crate::notice;
use crate::report::kv as report;
use crate::run::locate_model;
use crate::spec::flag::path;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

pub const EXAMPLE: &str =
    "Example:\n  refract kv restore manual.kv -m model.gguf -p ' In short,' -n 64";

#[derive(Args)]
pub struct Restore {
    /// A file that kv save wrote
    #[arg(value_parser = path)]
    state: PathBuf,
    /// The prompt is the whole prompt, however little of it was saved
    #[arg(long)]
    whole_prompt: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    generation: Generation,
}

impl Restore {
    pub fn run(self) -> Result<Exit> {
        let saved = Saved::open(&self.state)?;
        let options = self.generation.options()?;
        let text = self.prompt.text()?.unwrap_or_default();

        let runner = self.load(&saved.header)?;
        let vocab = runner.model.vocab();
        let prompt = if self.whole_prompt {
            vocab.prompt(&text)?
        } else {
            restoring::continued_prompt(vocab, &saved, &text)?
        };
        let answer_tokens = self.generation.n_predict;
        let mut engine = restoring::engine_for(&runner, &saved, &prompt, answer_tokens)?;
        let generated = stream(&mut engine, &prompt, &options, Echo::unless_json(self.json))?;

        if self.json {
            print(&json(&report::restored_json(&generated))?)?;
        } else {
            notice::note(report::restored(&generated));
        }
        Ok(Exit::Done)
    }

    /// Loads the model and the variant that the flags name, or else those that the state does.
    fn load(&self, saved: &Header) -> Result<Runner> {
        let Runtime { model, kv, machine } = &self.runtime;
        let model_in_spec = kv.as_ref().and_then(|kv| kv.source.model.as_ref());
        let named = model_in_spec.or(model.as_ref()).unwrap_or(&saved.model);
        let source = locate_model(Some(named))?;

        let as_saved = saved.variant_on(&source)?;
        let Runnable { file, variant } =
            machine.weights(source, kv.as_ref().unwrap_or(&as_saved))?;
        Runner::load(file, variant, machine.threads())
    }
}
