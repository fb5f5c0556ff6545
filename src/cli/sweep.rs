//! `refract sweep` and `refract demo`.

use super::grid::{GridFlags, show_dry_run};
use super::measuring::Measuring;
use super::output::Output;
use super::{Cli, Command, Exit, config};
use crate::record::{Candidate, Record};
use crate::run::locate_model;
use crate::spec::Variant;
use crate::spec::flag::path;
use crate::weights::output::Keeper;
use crate::{disk, notice};
use anyhow::{Result, ensure};
use clap::{Args, Parser};
use std::path::{Path, PathBuf};

const DEMO_CONFIG: &str = include_str!("../../configs/demo.toml");

#[derive(Args)]
pub struct Sweep {
    /// Do not measure speed
    #[arg(long)]
    no_speed: bool,
    /// Save the weights that the sweep makes in this folder
    #[arg(long, value_name = "DIR", value_parser = path)]
    keep: Option<PathBuf>,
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
        self.check_keep(&cells)?;
        let mut request = self.measuring.request(cells)?.for_grid(executor);
        request.settings.speed = !self.no_speed;
        if self.cells.dry_run {
            return show_dry_run(request, &self.output);
        }
        let record = self.measuring.start(request)?.measure_all()?;
        let exit = self.output.publish(&record)?;
        if let Some(folder) = &self.keep {
            self.keep_weights(&record, folder)?;
        }
        let has_any_run = record.candidates.iter().any(Candidate::is_ok);
        ensure!(
            has_any_run || exit != Exit::Done,
            "no cell can run; each one's reason is given above"
        );
        Ok(exit)
    }

    fn check_keep(&self, cells: &[Variant]) -> Result<()> {
        let Some(folder) = &self.keep else {
            return Ok(());
        };
        ensure!(
            cells.iter().any(|cell| cell.recipe.makes_weights()),
            "--keep has no effect, since no cell makes weights; add --quant"
        );
        if self.cells.dry_run {
            return Ok(());
        }
        disk::check_writable(&folder.join("any.gguf"))
    }

    /// Saves the weights of each cell that ran.
    fn keep_weights(&self, record: &Record, folder: &Path) -> Result<()> {
        let mut keeper = Keeper::new(folder, self.measuring.machine.resources());
        let sound = record.candidates.iter().filter(|cell| cell.is_ok());
        for variant in sound.filter_map(|cell| cell.label.variant()) {
            let name = variant.source.model.as_deref();
            let source = locate_model(name.or(self.measuring.model.as_deref()))?;
            if let Some(path) = keeper.keep(&source, &variant.recipe)? {
                notice::note(format!("kept {}", path.display()));
            }
        }
        Ok(())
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
