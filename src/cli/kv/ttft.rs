//! `refract kv ttft`.

use super::{Prompt, load};
use crate::cli::Exit;
use crate::cli::machine::Runtime;
use crate::cli::output::Output;
use crate::kv_state::ttft;
use crate::report::kv as report;
use crate::spec::flag::{MOST_TOKENS, whole};
use anyhow::Result;
use clap::Args;
use serde_json::json;

pub const EXAMPLE: &str =
    "Example:\n  refract kv ttft -m model.gguf --lengths 512,2048 --types f16,q8_0";

#[derive(Args)]
pub struct Ttft {
    /// Prompt lengths in tokens
    #[arg(
        long,
        value_name = "N,N",
        value_delimiter = ',',
        value_parser = whole::<2, MOST_TOKENS>,
        default_value = "512,2048"
    )]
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
}

impl Ttft {
    pub fn run(self) -> Result<Exit> {
        let runner = load(&self.runtime)?;
        let variants = ttft::variants(&runner, &self.types)?;
        let text = runner.tokens_or_corpus(self.prompt.text()?.as_deref())?;
        let rows = ttft::measure(&runner, &variants, &text, &self.lengths, self.runs)?;

        let document = report::first_token(&runner.file.name(), &rows);
        let json = json!({ "rows": rows });
        self.output.show("ttft", &json, &document)
    }
}
