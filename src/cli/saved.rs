//! `refract report` and `refract compare`: the commands on saved runs.

use super::output::Output;
use super::{Exit, path};
use crate::compat::Foreign;
use crate::record;
use crate::report::compare::{Comparison, Run};
use crate::wording::{file_name, without_home};
use anyhow::{Context, Result};
use clap::Args;
use std::path::{Path, PathBuf};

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
        self.output
            .render(&record::load(&self.run)?)
            .map(|()| Exit::Done)
    }
}

#[derive(Args)]
pub struct Compare {
    /// Our records, or the Python REFRACT's reports. The others are paired with the first
    #[arg(value_name = "RUN.json", value_parser = path, required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn short_name(file: &Path) -> String {
    let named = file
        .parent()
        .filter(|folder| file.ends_with("run.json") && folder.file_name().is_some());
    named.map_or(file_name(&file.with_extension("")), file_name)
}

impl Compare {
    pub fn run(self) -> Result<Exit> {
        let runs = self.runs.iter().map(|file| {
            let text = crate::disk::text::read(file, record::MAX_BYTES)?;
            let run = Foreign::parse(&text).map_or_else(
                || record::parse(&text).map(|record| Run::Ours(record.into())),
                |report| Ok(Run::Foreign(report)),
            );
            let is_unique = self
                .runs
                .iter()
                .filter(|other| short_name(other) == short_name(file))
                .count()
                == 1;
            Ok((
                if is_unique {
                    short_name(file)
                } else {
                    without_home(&file.to_string_lossy())
                },
                run.with_context(|| file.display().to_string())?,
            ))
        });
        let comparison = Comparison::of(&runs.collect::<Result<Vec<_>>>()?);
        comparison
            .warnings
            .iter()
            .filter(|_| self.output.json)
            .for_each(crate::notice::warn);
        let mut frames = Vec::new();
        if self.output.out.is_some() {
            frames = crate::report::frame_files(&comparison.frame()?, "comparison")?;
            if let Some(merged) = &comparison.merged {
                frames.extend(crate::report::all_frame_files(merged)?);
            }
        }
        self.output
            .show_with("comparison", &comparison, &comparison.document()?, frames)
    }
}
