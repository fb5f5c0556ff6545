//! `refract kv diff`.

use super::Prompt;
use crate::cli::Exit;
use crate::cli::machine::{Runnable, Runtime};
use crate::cli::output::Output;
use crate::kv_state::{Runner, attribution, diff};
use crate::report::kv as report;
use crate::spec::Variant;
use crate::spec::flag::{MOST_TOKENS, spec, whole};
use anyhow::{Context, Result};
use clap::Args;

pub const EXAMPLE: &str =
    "Example:\n  refract kv diff -m model.gguf --kv ctk=q4_0,ctv=q4_0 --attribute --out diff";

#[derive(Args)]
pub struct Diff {
    /// The same as --kv
    #[arg(long, value_name = "SPEC", value_parser = spec, conflicts_with = "kv")]
    candidate: Option<Variant>,
    /// The variant whose cache it is compared with [default: ctk=f16,ctv=f16]
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    reference: Option<Variant>,
    /// Also rank the layers by the KLD that rounding each alone would cause (simulated)
    #[arg(long)]
    attribute: bool,
    /// Tokens of the prompt to use, and in a chunk for --attribute [default: all of a given prompt,
    /// else 512]
    #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
    ctx: Option<usize>,
    /// Most chunks for --attribute
    #[arg(
        long,
        value_name = "N",
        value_parser = whole::<1, 4096>,
        default_value = "4",
        requires = "attribute"
    )]
    chunks: usize,
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    output: Output,
}

impl Diff {
    pub fn run(self) -> Result<Exit> {
        let reference = self.reference.clone().unwrap_or_default();
        let candidate = self.candidate.clone().or(self.runtime.kv.clone());
        let candidate =
            candidate.context("no candidate was given; add one, such as --kv ctk=q4_0,ctv=q4_0")?;
        diff::check_variants(&reference, &candidate)?;
        if self.attribute {
            attribution::check(&candidate)?;
        }
        let prompt = self.prompt.text()?;

        let reference = self.open(reference)?;
        let candidate = self.open(candidate)?;
        diff::check_models(&reference.file, &candidate.file)?;

        let threads = self.runtime.machine.threads();
        let reference = Runner::load(reference.file, reference.variant, threads)?;
        let options = diff::Options {
            prompt: prompt.as_deref(),
            tokens: self.ctx,
            attribution_chunks: self.attribute.then_some(self.chunks),
        };
        let diff = diff::compare(reference, candidate.file, candidate.variant, &options)?;
        self.output.show("diff", &diff, &report::diff(&diff))
    }

    /// One side's weights, and its variant with the flags that both sides share.
    fn open(&self, variant: Variant) -> Result<Runnable> {
        let runtime = Runtime {
            kv: Some(variant),
            ..self.runtime.clone()
        };
        runtime.open()
    }
}
