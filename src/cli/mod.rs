//! The command line: one file for each command, which parses, calls and prints.

mod backends;
mod cache;
mod calibrating;
mod chat;
mod config;
mod exit;
mod fetch;
mod gate;
mod generation;
mod grid;
mod help;
mod imatrix;
mod importing;
mod inheriting;
mod invocation;
mod kv;
mod limits;
mod machine;
mod measuring;
mod output;
mod overwriting;
mod pick;
mod profile;
mod quantize;
mod repeatability;
mod saved;
mod score;
mod selftest;
mod serve;
mod stopping;
mod sweep;
mod ternary;

use crate::input::template;
use crate::run::worker;
use crate::{interrupt, llama, record};
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use exit::Exit;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// llama.cpp's flags of one dash and several letters, which clap would read as several flags.
const SINGLE_DASH_FLAGS: [&str; 7] = ["-ngl", "-ub", "-ot", "-ts", "-ncmoe", "-ctk", "-ctv"];

/// Measures what compressing a language model costs: KLD, perplexity and drift, each with an
/// interval
#[derive(Parser)]
#[command(
    name = "refract",
    version,
    max_term_width = help::MOST_WIDTH,
    after_help = help::CLOSING
)]
struct Cli {
    /// Show llama.cpp's log
    #[arg(short, long, global = true, display_order = help::LAST)]
    verbose: bool,
    #[command(flatten)]
    importing: importing::Importing,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Score a few KV cache types on a small real model, which is downloaded once
    #[command(after_help = "Example:\n  refract demo --out demo-report")]
    Demo(output::Output),
    /// Measure one candidate against the reference
    #[command(
        after_help = "Example:\n  refract score -m model.gguf --candidate ctk=q8_0,ctv=q4_0 --out \
                      report"
    )]
    Score(Box<score::Score>),
    /// Measure a grid of weights, K types and V types
    #[command(
        after_help = "Example:\n  refract sweep -m model.gguf --ctk f16,q8_0,q4_0 --ctv \
                      f16,q8_0,q4_0 --out report"
    )]
    Sweep(Box<sweep::Sweep>),
    /// Find the smallest variant under a KLD, or the most faithful one that fits in memory
    #[command(
        after_help = "Examples:\n  refract pick -m model.gguf --max-kld 0.005\n  refract pick -m \
                      model.gguf --quant q8_0,q4_k_m --max-memory 8G --at-ctx 32768"
    )]
    Pick(Box<pick::Pick>),
    /// Pass or fail a candidate, or a saved run, against limits
    #[command(
        after_help = "Examples:\n  refract gate -m model.gguf --candidate ctk=q8_0,ctv=q8_0 \
                      --max-kld 0.005\n  refract gate new/run.json --baseline old/run.json \
                      --max-regression 10%\n\nExit codes: 0 pass, 1 fail, 2 bad input, 3 \
                      inconclusive, 4 the run broke, 130 interrupted"
    )]
    Gate(Box<gate::Gate>),
    /// Write the best GGUF that fits a size, by measuring where bits matter
    #[command(
        after_help = "Examples:\n  refract quantize -m model.gguf -o best.gguf --like q4_k_m\n  \
                      refract quantize -m model.gguf -o quants/ --size 4G,6G --out report"
    )]
    Quantize(Box<quantize::Quantize>),
    /// Make an importance matrix, for quantize or llama-quantize
    #[command(after_help = "Example:\n  refract imatrix -m model.gguf -o imatrix.gguf")]
    Imatrix(Box<imatrix::Imatrix>),
    /// Set saved runs side by side
    #[command(
        after_help = "Example:\n  refract compare old/run.json new/run.json --out comparison"
    )]
    Compare(saved::Compare),
    /// Render a saved run again
    #[command(after_help = "Example:\n  refract report run.json --out report")]
    Report(saved::Report),
    /// Download or convert a model and print its path; with no model, WikiText-2
    #[command(
        after_help = "Example:\n  refract fetch hf:HuggingFaceTB/SmolLM2-135M-Instruct --quant \
                      q8_0"
    )]
    Fetch(Box<fetch::Fetch>),
    /// Check that a backend works, and that it tells a bad variant from the reference
    #[command(after_help = "Example:\n  refract selftest --bin-dir llama.cpp/build/bin")]
    Selftest(selftest::Selftest),
    /// Score several times without the store, and report the spread
    #[command(
        after_help = "Example:\n  refract repeatability -m model.gguf --candidate ctk=q4_0 --runs \
                      4"
    )]
    Repeatability(Box<repeatability::Repeatability>),
    /// Show, prune or clear the cache
    #[command(after_help = "Example:\n  refract cache prune --older-than 30d --max-size 20G")]
    Cache(cache::Cache),
    /// Save, restore and look inside the KV cache
    #[command(
        subcommand,
        after_help = "Example:\n  refract kv save -m model.gguf -f manual.txt -o manual.kv"
    )]
    Kv(Box<kv::Kv>),
    /// Talk to a model, within a RAM budget if need be
    #[command(
        after_help = "Example:\n  refract chat -m model.gguf --ram 900MiB -p 'Why is the sky \
                      blue?' -n 128"
    )]
    Chat(Box<chat::Chat>),
    /// Serve a model over OpenAI's API
    #[command(
        after_help = "Example:\n  refract serve -m model.gguf --kv ctk=q8_0,ctv=q8_0 --port 8080"
    )]
    Serve(Box<serve::Serve>),
    /// Record which experts fire for each topic, or route a query to its topic
    #[command(
        after_help = "Examples:\n  refract profile -m moe.gguf --out profile\n  refract profile \
                      --route 'Fix this Python function'"
    )]
    Profile(Box<profile::Profile>),
    /// Re-encode a mixture-of-experts model's experts as -1, 0 and +1, and score the result
    #[command(
        after_help = "Example:\n  refract ternary -m moe.gguf -o ternary.gguf --share 25% --rest \
                      q8_0 --compare quant=q4_k_m"
    )]
    Ternary(Box<ternary::Ternary>),
    /// Print a script of shell completions
    #[command(after_help = "Example:\n  source <(refract completions bash)")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the JSON Schema of run.json
    #[command(after_help = "Example:\n  refract schema > run.schema.json")]
    Schema,
    #[command(hide = true)]
    Worker {
        job: PathBuf,
        #[arg(long)]
        detached: bool,
    },
    #[command(hide = true)]
    RenderTemplate,
}

pub fn main() -> ExitCode {
    let exit = run().unwrap_or_else(|error| Exit::after_reporting(&error));
    ExitCode::from(exit as u8)
}

fn run() -> Result<Exit> {
    let typed = std::env::args_os().map(with_two_dashes).collect();
    let words = config::expanded(typed)?;
    let mut definition = help::grouped(Cli::command());
    let matches = definition.try_get_matches_from_mut(&words)?;
    let cli = Cli::from_arg_matches(&matches)?;
    cli.importing.options().install();
    overwriting::check(&definition, &matches)?;
    invocation::remember(&words, &overwriting::inputs(&definition, &matches)?);
    llama::log::set_echo(cli.verbose);
    interrupt::install()?;
    template::bound_all_rendering();
    let exit = cli.command.run()?;
    importing::warn_if_unused(&matches);
    Ok(exit)
}

impl Command {
    fn run(self) -> Result<Exit> {
        match self {
            Self::Demo(output) => sweep::demo(output),
            Self::Score(command) => command.run(),
            Self::Sweep(command) => command.run(),
            Self::Pick(command) => command.run(),
            Self::Gate(command) => command.run(),
            Self::Quantize(command) => command.run(),
            Self::Imatrix(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Fetch(command) => command.run(),
            Self::Selftest(command) => command.run(),
            Self::Repeatability(command) => command.run(),
            Self::Cache(command) => command.run(),
            Self::Kv(command) => command.run(),
            Self::Chat(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Profile(command) => command.run(),
            Self::Ternary(command) => command.run(),
            Self::Completions { shell } => print(&completions(shell)),
            Self::Schema => print(&record::json_schema()),
            Self::RenderTemplate => template::serve_renderings().map(|()| Exit::Done),
            Self::Worker { job, detached } => {
                let has_finished = worker::main(&job, detached);
                Ok(if has_finished {
                    Exit::Done
                } else {
                    Exit::Broke
                })
            }
        }
    }
}

fn print(text: &str) -> Result<Exit> {
    output::print(text)?;
    Ok(Exit::Done)
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "refract", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn with_two_dashes(word: OsString) -> OsString {
    if SINGLE_DASH_FLAGS.iter().any(|flag| word == *flag) {
        return format!("-{}", word.display()).into();
    }
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_consistent_and_has_an_example() {
        Cli::command().debug_assert();
        let root = Cli::command();
        let of_kv = root.find_subcommand("kv").unwrap().get_subcommands();
        let commands = root.get_subcommands().chain(of_kv);
        for command in commands.filter(|command| !command.is_hide_set()) {
            let example = command.get_after_help().unwrap().to_string();
            assert!(example.contains(command.get_name()), "{example}");
        }
    }
}
