//! `refract sweep` and `refract demo`.

use super::grid::Grid;
use super::measuring::Measuring;
use super::output::Output;
use super::{Cli, Command, Exit};
use crate::document::{BYTES, Block, Cell, Document};
use crate::run::Run;
use crate::wording::{count, size};
use anyhow::Result;
use clap::{Args, Parser};

#[derive(Args)]
pub struct Sweep {
    /// Do not measure speed
    #[arg(long)]
    no_speed: bool,
    #[command(flatten)]
    grid: Grid,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Sweep {
    pub fn run(self) -> Result<Exit> {
        let cells = self.grid.cells(&[])?;
        let mut request =
            self.grid
                .request(&self.measuring, cells, self.measuring.chosen_axes())?;
        request.settings.speed = !self.no_speed;
        if self.grid.dry_run {
            return dry_run(&Run::start(request)?, &self.output);
        }
        let record = super::score::start(&self.measuring, request)?.measure_all()?;
        let exit = self.output.publish(&record)?;
        anyhow::ensure!(
            exit != Exit::Done || record.candidates.iter().any(|cell| cell.is_ok()),
            "no cell can run; each one's reason is given above"
        );
        Ok(exit)
    }
}

pub fn dry_run(run: &Run, output: &Output) -> Result<Exit> {
    let outlook = run.outlook();
    let rows = outlook.iter().map(|side| {
        let stored = side
            .unsupported
            .as_ref()
            .map_or(format!("{} of {}", side.stored, side.tasks), |reason| {
                format!("unsupported: {reason}")
            });
        vec![
            (&side.name).into(),
            Cell::number(side.disk_bytes as f64, BYTES),
            stored.into(),
        ]
    });
    let total: u64 = outlook.iter().map(|side| side.disk_bytes).sum();
    let lead = format!(
        "{}; what is not yet stored needs about {} of disk.",
        count(run.cells().len(), "cell"),
        size(total)
    );
    let blocks = vec![
        Block::table(&["Variant", "Disk needed", "Measurements stored"], rows),
        Block::Lead(lead),
    ];
    Output {
        json: output.json,
        ..Output::default()
    }
    .show(
        "plan",
        &serde_json::json!({ "cells": outlook, "disk_bytes": total }),
        &Document {
            title: String::new(),
            blocks,
        },
    )
}

pub fn demo(output: Output) -> Result<Exit> {
    let flags = super::config::flags(
        "sweep",
        include_str!("../../configs/demo.toml"),
        "".as_ref(),
        |_| false,
    )?;
    let Command::Sweep(sweep) = Cli::try_parse_from(
        ["refract".to_string(), "sweep".into()]
            .into_iter()
            .chain(flags),
    )?
    .command
    else {
        unreachable!("it was parsed as a sweep")
    };
    Sweep { output, ..*sweep }.run()
}
