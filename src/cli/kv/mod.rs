//! `refract kv`.

mod states;
mod studies;

use super::generation::{Generation, warn_if_past_training};
use super::machine::Runtime;
use super::output::Output;
use super::{Exit, MOST_TOKENS, path, whole};
use crate::failure::OrBroke;
use crate::generate::Engine;
use crate::input::corpus;
use crate::kv_state::file::{Header, Saved};
use crate::llama::{Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::{disk, notice};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Args)]
pub struct Prompt {
    /// The prompt, given as it is: no chat template is applied
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(short, long, value_name = "FILE", value_parser = path, conflicts_with = "prompt")]
    file: Option<PathBuf>,
}

impl Prompt {
    fn text(&self) -> Result<Option<String>> {
        let text = self
            .file
            .as_deref()
            .map(|file| disk::text::read(file, 256 << 20))
            .transpose()?
            .or(self.prompt.clone());
        text.as_deref()
            .map(crate::input::check_breaks)
            .transpose()?;
        Ok(text)
    }

    fn tokens_or_corpus(&self, vocab: Vocab) -> Result<Vec<u32>> {
        vocab.prompt(&self.text()?.unwrap_or_else(corpus::embedded_text))
    }
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Kv {
    /// Prefill a prompt and save the cache
    #[command(
        after_help = "Example:\n  refract kv save -m model.gguf --kv ctk=q8_0,ctv=q8_0 -f manual.txt -o manual.kv"
    )]
    Save {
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
    },
    /// Continue from a saved cache. A prompt that starts as the saved one does is the whole prompt; any other is appended
    #[command(
        after_help = "Example:\n  refract kv restore manual.kv -m model.gguf -p ' In short,' -n 64"
    )]
    Restore {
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
    },
    /// Show the cache's shape and its bytes for each token, for a model or a state
    #[command(after_help = "Example:\n  refract kv inspect -m model.gguf")]
    Inspect {
        /// A saved state, or a GGUF
        #[arg(value_parser = path, required_unless_present = "model")]
        state: Option<PathBuf>,
        /// The model; a GGUF's header is enough
        #[arg(short, long, value_name = "MODEL")]
        model: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Write a state's K and V as safetensors, dequantized and un-rotated
    #[command(after_help = "Example:\n  refract kv export manual.kv -o manual.safetensors")]
    Export {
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
    },
    /// Compare a candidate's cache with the reference's, by layer and head
    #[command(
        after_help = "Example:\n  refract kv diff -m model.gguf --kv ctk=q4_0,ctv=q4_0 --attribute --out diff"
    )]
    Diff {
        /// The same as --kv
        #[arg(long, value_name = "SPEC", value_parser = crate::cli::spec, conflicts_with = "kv")]
        candidate: Option<Variant>,
        /// [default: ctk=f16,ctv=f16]
        #[arg(long, value_name = "SPEC", value_parser = crate::cli::spec)]
        reference: Option<Variant>,
        /// Also rank the layers by the KLD that rounding each alone would cause (simulated)
        #[arg(long)]
        attribute: bool,
        /// Tokens of the prompt to use, and in a chunk for --attribute [default: all of a given prompt, else 512]
        #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
        ctx: Option<usize>,
        /// Most chunks for --attribute
        #[arg(long, value_name = "N", value_parser = whole::<1, 4096>, default_value = "4", requires = "attribute")]
        chunks: usize,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
        #[command(flatten)]
        output: Output,
    },
    /// Time the first new token, cold against restored from disk
    #[command(
        after_help = "Example:\n  refract kv ttft -m model.gguf --lengths 512,2048 --types f16,q8_0"
    )]
    Ttft {
        /// Prompt lengths in tokens
        #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = whole::<2, MOST_TOKENS>, default_value = "512,2048")]
        lengths: Vec<usize>,
        /// KV types to try, each for K and V alike [default: those of --kv]
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        types: Vec<String>,
        /// Cold runs to take the median of
        #[arg(long, value_name = "N", value_parser = whole::<1, 100>, default_value = "3")]
        runs: usize,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
        #[command(flatten)]
        output: Output,
    },
}

/// An empty engine with room for `tokens`, and the header that its state would have.
fn engine(
    model: &Rc<Model>,
    file: &ModelFile,
    variant: &Variant,
    tokens: usize,
    runtime: &Runtime,
) -> Result<(Engine, Header)> {
    warn_if_past_training(file, tokens);
    let engine = Engine::on(
        model,
        variant,
        Shape::single(tokens, 1, runtime.machine.threads()),
    )?;
    let header = Header::of(file, variant, &engine)?;
    Ok((engine, header))
}

fn prefilled(
    model: &Rc<Model>,
    file: &ModelFile,
    variant: &Variant,
    tokens: &[u32],
    runtime: &Runtime,
) -> Result<(Engine, Header)> {
    let (mut engine, header) = engine(model, file, variant, tokens.len(), runtime)?;
    engine.check_prompt(tokens)?;
    let bar = notice::work_bar(
        "prefilling",
        tokens.len().div_ceil(variant.micro_batch()) as u64,
    );
    engine
        .prefill(tokens, None, &mut |_| {
            bar.inc(1);
            true
        })
        .or_broke()?;
    Ok((
        engine,
        Header {
            tokens: tokens.to_vec(),
            ..header
        },
    ))
}

impl Kv {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Save {
                state,
                json,
                prompt,
                runtime,
            } => states::save(&state, json, &prompt, &runtime),
            Self::Restore {
                state,
                whole_prompt,
                json,
                prompt,
                runtime,
                generation,
            } => states::restore(
                &Saved::open(&state)?,
                whole_prompt,
                json,
                &prompt,
                &runtime,
                &generation,
            ),
            Self::Inspect {
                state,
                model,
                output,
            } => states::inspect(state, model, &output),
            Self::Export {
                state,
                file,
                model,
                gguf_order,
            } => states::export(&state, &file, model, gguf_order),
            Self::Diff {
                candidate,
                reference,
                attribute,
                ctx,
                chunks,
                prompt,
                runtime,
                output,
            } => {
                let runtime = Runtime {
                    kv: Some(candidate.or(runtime.kv.clone()).context(
                        "no candidate was given; add one, such as --kv ctk=q4_0,ctv=q4_0",
                    )?),
                    ..runtime
                };
                studies::diff(
                    &Runtime {
                        kv: reference,
                        ..runtime.clone()
                    },
                    &runtime,
                    &prompt,
                    ctx,
                    attribute.then_some(chunks),
                    &output,
                )
            }
            Self::Ttft {
                lengths,
                types,
                runs,
                prompt,
                runtime,
                output,
            } => studies::first_token(&lengths, &types, runs, &prompt, &runtime, &output),
        }
    }
}
