//! `refract report` and `refract compare`: the commands on saved runs.

use super::Exit;
use super::output::Output;
use crate::report::compare::Comparison;
use crate::spec::flag::path;
use crate::{notice, record};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Report {
    /// The run to render
    #[arg(value_name = "RUN.json", value_parser = path)]
    run: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Report {
    /// Rendering succeeds whatever the run's own outcome was.
    pub fn run(self) -> Result<Exit> {
        self.output.render(&record::load(&self.run)?)?;
        Ok(Exit::Done)
    }
}

#[derive(Args)]
pub struct Compare {
    /// Saved runs, or refract-llm's reports. The others are paired with the first
    #[arg(value_name = "RUN.json", value_parser = path, required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Compare {
    pub fn run(self) -> Result<Exit> {
        let comparison = Comparison::of_files(&self.runs)?;
        // Otherwise the document shows them.
        if self.output.json {
            notice::warn_all(&comparison.warnings);
        }
        let mut frames = Vec::new();
        if self.output.out.is_some() {
            frames = comparison.frame_files()?;
        }
        self.output
            .show_with("comparison", &comparison, &comparison.document(), frames)
    }
}
