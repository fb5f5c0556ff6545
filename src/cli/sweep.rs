//! `refract sweep` and `refract demo`.

use super::grid::{GridFlags, show_dry_run};
use super::measuring::Measuring;
use super::output::Output;
use super::{Cli, Command, Exit, config};
use crate::record::Candidate;
use anyhow::{Result, ensure};
use clap::{Args, Parser};
use std::path::Path;

const DEMO_CONFIG: &str = include_str!("../../configs/demo.toml");

#[derive(Args)]
pub struct Sweep {
    /// Do not measure speed
    #[arg(long)]
    no_speed: bool,
    #[command(flatten)]
    cells: GridFlags,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Sweep {
    pub fn run(self) -> Result<Exit> {
        let cells = self.cells.grid().cells(&[])?;
        let executor = self.cells.executor()?;
        let mut request = self.measuring.request(cells)?.for_grid(executor);
        request.settings.speed = !self.no_speed;
        if self.cells.dry_run {
            return show_dry_run(request, &self.output);
        }
        let record = self.measuring.start(request)?.measure_all()?;
        let exit = self.output.publish(&record)?;
        let has_any_run = record.candidates.iter().any(Candidate::is_ok);
        ensure!(
            has_any_run || exit != Exit::Done,
            "no cell can run; each one's reason is given above"
        );
        Ok(exit)
    }
}

/// A sweep with the flags of the embedded config.
pub fn demo(output: Output) -> Result<Exit> {
    let mut words = vec!["refract".to_string(), "sweep".into()];
    words.extend(config::flags("sweep", DEMO_CONFIG, Path::new(""), |_| {
        false
    })?);
    let Command::Sweep(sweep) = Cli::try_parse_from(words)?.command else {
        unreachable!("it was parsed as a sweep")
    };
    Sweep { output, ..*sweep }.run()
}
