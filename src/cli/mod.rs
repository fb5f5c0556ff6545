//! The command line: one file for each command, which parses, calls and prints.

mod cache;
mod chat;
mod config;
mod fetch;
mod gate;
mod generation;
mod grid;
mod kv;
mod legacy;
mod limits;
mod machine;
mod measuring;
mod output;
mod overwriting;
mod paste;
mod pick;
mod profile;
mod repeatability;
mod saved;
mod score;
mod selftest;
mod serve;
mod sweep;
mod ternary;

use crate::failure::{Interrupted, is_breakage};
use crate::notice;
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Inconclusive = 3,
    Broke = 4,
    Interrupted = 130,
}

/// Measures what compressing a language model costs: KLD, perplexity and drift, each with an interval
#[derive(Parser)]
#[command(
    name = "refract",
    version,
    max_term_width = 110,
    after_help = "Example:\n  refract demo"
)]
struct Cli {
    /// Show llama.cpp's log
    #[arg(short, long, global = true)]
    verbose: bool,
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
        after_help = "Example:\n  refract score -m model.gguf --candidate ctk=q8_0,ctv=q4_0 --out report"
    )]
    Score(Box<score::Score>),
    /// Measure a grid of weights, K types and V types
    #[command(
        after_help = "Example:\n  refract sweep -m model.gguf --ctk f16,q8_0,q4_0 --ctv f16,q8_0,q4_0 --out report"
    )]
    Sweep(Box<sweep::Sweep>),
    /// Find the smallest variant under a KLD, or the most faithful one that fits in memory
    #[command(
        after_help = "Examples:\n  refract pick -m model.gguf --max-kld 0.005\n  refract pick -m model.gguf --quant q8_0,q4_k_m --max-memory 8G --at-ctx 32768"
    )]
    Pick(Box<pick::Pick>),
    /// Pass or fail a candidate, or a saved run, against limits
    #[command(
        after_help = "Examples:\n  refract gate -m model.gguf --candidate ctk=q8_0,ctv=q8_0 --max-kld 0.005\n  refract gate new/run.json --baseline old/run.json --max-regression 10%\n\nExit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 the run broke"
    )]
    Gate(Box<gate::Gate>),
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
        after_help = "Example:\n  refract fetch hf:HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0"
    )]
    Fetch(fetch::Fetch),
    /// Check that a backend works, and that it tells a bad variant from the reference
    #[command(after_help = "Example:\n  refract selftest --bin-dir llama.cpp/build/bin")]
    Selftest(selftest::Selftest),
    /// Score several times without the store, and report the spread
    #[command(
        after_help = "Example:\n  refract repeatability -m model.gguf --candidate ctk=q4_0 --runs 4"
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
        after_help = "Example:\n  refract chat -m model.gguf --ram 900MiB -p 'Why is the sky blue?' -n 128"
    )]
    Chat(Box<chat::Chat>),
    /// Serve a model over OpenAI's API
    #[command(
        after_help = "Example:\n  refract serve -m model.gguf --kv ctk=q8_0,ctv=q8_0 --port 8080"
    )]
    Serve(Box<serve::Serve>),
    /// Record which experts fire for each topic, or route a query to its topic
    #[command(
        after_help = "Examples:\n  refract profile -m moe.gguf --out profile\n  refract profile --route 'Fix this Python function'"
    )]
    Profile(Box<profile::Profile>),
    /// Re-encode a mixture-of-experts model's experts as -1, 0 and +1, and score the result
    #[command(
        after_help = "Example:\n  refract ternary -m moe.gguf -o ternary.gguf --share 25% --rest q8_0 --compare quant=q4_k_m"
    )]
    Ternary(Box<ternary::Ternary>),
    /// Print a script of shell completions
    #[command(after_help = "Example:\n  source <(refract completions bash)")]
    Completions { shell: clap_complete::Shell },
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
    let exit = run().unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            let _ = usage.print();
            return if usage.use_stderr() {
                Exit::Usage
            } else {
                Exit::Done
            };
        }
        if crate::interrupt::raised() {
            notice::note(Interrupted.to_string());
            return Exit::Interrupted;
        }
        notice::note(format!("error: {error:#}"));
        if is_breakage(&error) {
            Exit::Broke
        } else {
            Exit::Usage
        }
    });
    ExitCode::from(exit as u8)
}

fn run() -> Result<Exit> {
    let words = config::expanded(std::env::args_os().map(long_spelling).collect())?;
    let mut definition = Cli::command();
    let matches = definition.try_get_matches_from_mut(words)?;
    let cli = Cli::from_arg_matches(&matches)?;
    overwriting::check(&definition, &matches)?;
    crate::llama::log::set_echo(cli.verbose);
    crate::interrupt::install()?;
    crate::input::template::bound_all_rendering();
    match cli.command {
        Command::Demo(output) => sweep::demo(output),
        Command::Score(command) => command.run(),
        Command::Sweep(command) => command.run(),
        Command::Pick(command) => command.run(),
        Command::Gate(command) => command.run(),
        Command::Compare(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Fetch(command) => command.run(),
        Command::Selftest(command) => command.run(),
        Command::Repeatability(command) => command.run(),
        Command::Cache(command) => command.run(),
        Command::Kv(command) => command.run(),
        Command::Chat(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Profile(command) => command.run(),
        Command::Ternary(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "refract", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
        }
        Command::Schema => output::print(&crate::record::json_schema()).map(|()| Exit::Done),
        Command::RenderTemplate => crate::input::template::serve_renderings().map(|()| Exit::Done),
        Command::Worker { job, detached } => Ok(if crate::run::worker::main(&job, detached) {
            Exit::Done
        } else {
            Exit::Broke
        }),
    }
}

/// llama.cpp's flags of one dash and several letters, which clap would read as several flags.
fn long_spelling(word: OsString) -> OsString {
    let is_theirs = ["-ngl", "-ub", "-ot", "-ts", "-ncmoe", "-ctk", "-ctv"]
        .iter()
        .any(|flag| word == *flag);
    if is_theirs {
        format!("-{}", word.display()).into()
    } else {
        word
    }
}

/// The command as it was typed, for reproducing a run.
fn typed_command() -> String {
    let words = std::env::args_os()
        .skip(1)
        .map(|word| crate::wording::without_home(&word.to_string_lossy()));
    crate::wording::command_line(["refract".to_string()].into_iter().chain(words))
}

fn path(text: &str) -> Result<PathBuf> {
    anyhow::ensure!(
        !text.is_empty(),
        "the path is empty; name one, or check the variable that should hold it"
    );
    Ok(crate::spec::config::with_home(text).into())
}

/// An empty spec would stand for the reference itself.
fn spec(text: &str) -> Result<crate::spec::Variant> {
    anyhow::ensure!(
        text.contains(|c: char| c != ',' && !c.is_whitespace()),
        "the spec is empty; write one such as ctk=q8_0,ctv=q8_0, or check the variable that should hold it"
    );
    text.parse()
}

fn whole<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize> {
    let number = crate::spec::quantity::tokens(text)
        .ok()
        .filter(|number| (LEAST..=MOST).contains(number));
    number.ok_or_else(|| anyhow::anyhow!("it must be a whole number from {LEAST} to {MOST}"))
}

const MOST_TOKENS: usize = 1 << 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_consistent_and_has_an_example() {
        Cli::command().debug_assert();
        let root = Cli::command();
        for command in root
            .get_subcommands()
            .chain(root.find_subcommand("kv").unwrap().get_subcommands())
            .filter(|command| !command.is_hide_set())
        {
            assert!(
                command
                    .get_after_help()
                    .is_some_and(|help| help.to_string().contains(command.get_name())),
                "{}",
                command.get_name()
            );
        }
    }
}
