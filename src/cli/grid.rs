//! The flags that give `sweep` and `pick` their cells, and say where those run.

use super::Exit;
use super::output::Output;
use crate::report::outlook::DryRun;
use crate::run::{Executor, Grid, Request, Run};
use crate::spec::Variant;
use crate::spec::flag::{path, spec};
use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    Local,
    Slurm,
}

#[derive(Args)]
#[command(next_help_heading = "Cells")]
pub struct GridFlags {
    /// K cache types
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ctk: Vec<String>,
    /// V cache types
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ctv: Vec<String>,
    /// Weight quants to make from the model; none stands for its own weights
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    quant: Vec<String>,
    /// An importance matrix for those quants, or auto to make one
    #[arg(long, value_name = "FILE", value_parser = path)]
    #[arg(requires = "quant", hide_short_help = true)]
    imatrix: Option<PathBuf>,
    /// Ready-made GGUF files, folders of them, or hf:owner/name for every quant of a repository
    #[arg(long, value_name = "MODEL", num_args = 1..)]
    models: Vec<String>,
    /// One more cell; repeatable
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    candidate: Vec<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Running")]
    config: Option<PathBuf>,
    /// Where cells run [default: local]
    #[arg(long)]
    #[arg(help_heading = "Running")]
    executor: Option<Place>,
    /// An argument for sbatch, such as --slurm-arg=--gres=gpu:1; repeatable
    #[arg(
        long,
        value_name = "ARG",
        allow_hyphen_values = true,
        hide_short_help = true
    )]
    #[arg(help_heading = "Running")]
    slurm_arg: Vec<String>,
    /// List the cells, what is stored and the memory and disk needed, and run nothing
    #[arg(long)]
    #[arg(help_heading = "Running")]
    pub dry_run: bool,
}

impl GridFlags {
    pub fn grid(&self) -> Grid<'_> {
        Grid {
            k_types: &self.ctk,
            v_types: &self.ctv,
            quants: &self.quant,
            imatrix: self.imatrix.clone(),
            models: &self.models,
            candidates: &self.candidate,
        }
    }

    pub fn executor(&self) -> Result<Executor> {
        if self.executor == Some(Place::Slurm) {
            return Ok(Executor::Slurm(self.slurm_arg.clone()));
        }
        ensure!(
            self.slurm_arg.is_empty(),
            "--slurm-arg has no effect without --executor slurm"
        );
        Ok(Executor::Local)
    }
}

/// Prints what a run would do. It writes no file, whatever `output` names.
pub fn show_dry_run(request: Request, output: &Output) -> Result<Exit> {
    let dry_run = DryRun::of(&Run::plan(request)?);
    Output::stdout_only(output.json).show("plan", &dry_run, &dry_run.document())
}
