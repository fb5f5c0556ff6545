//! `refract score`.

use super::Exit;
use super::legacy::Legacy;
use super::measuring::Measuring;
use super::output::Output;
use crate::failure::{Broke, OrBroke};
use crate::run::{Request, Run};
use crate::spec::Variant;
use crate::{compat, disk, notice};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Score {
    /// The variant to measure, such as ctk=q8_0,ctv=q4_0 or quant=q4_k_m
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
    candidate: Option<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    legacy: Legacy,
}

/// Starts a run, and saves its reference first if that was asked for.
pub fn start(measuring: &Measuring, request: Request) -> Result<Run> {
    let mut run = Run::start(request)?;
    if let Some(file) = &measuring.save_reference {
        run.save_reference(file).or_broke()?;
        notice::note(format!(
            "wrote the reference to {} ({})",
            file.display(),
            crate::wording::size(std::fs::metadata(file)?.len())
        ));
    }
    Ok(run)
}

impl Score {
    pub fn run(self) -> Result<Exit> {
        ensure!(
            self.candidate.is_some() || self.measuring.save_reference.is_some(),
            "no candidate was given; add one, such as --candidate ctk=q8_0,ctv=q8_0"
        );
        let mut run = start(
            &self.measuring,
            self.legacy.request(
                &self.measuring,
                Vec::from_iter(self.candidate.clone()),
                self.legacy.json_out.is_some(),
            )?,
        )?;
        if self.candidate.is_none() {
            return if self.output.json || self.output.out.is_some() {
                self.output.publish(&run.record()?)
            } else {
                Ok(Exit::Done)
            };
        }
        let rerun = self
            .legacy
            .measure_floor
            .then(|| self.rerun_reference())
            .transpose()?;
        let record = run.measure_all()?;
        let saved = match self
            .legacy
            .json_out
            .as_ref()
            .filter(|_| record.candidates[0].is_ok())
        {
            Some(file) => disk::write(file, super::legacy::report(&record, rerun)?).or_broke(),
            None => Ok(()),
        };
        let exit = self.output.publish(&record)?;
        saved.map(|()| exit)
    }

    /// A stored result would hide the very thing that this looks for.
    fn rerun_reference(&self) -> Result<f64> {
        let mut request = self.legacy.request(
            &self.measuring,
            vec![self.measuring.reference.clone().unwrap_or_default()],
            false,
        )?;
        (request.no_cache, request.settings.floor) = (true, false);
        let itself = Run::start(request)?
            .measure_all()?
            .candidates
            .swap_remove(0);
        let score = itself
            .composite
            .ok_or_else(|| {
                Broke(format!(
                    "the reference's rerun failed: {}",
                    itself.reason.unwrap_or_default()
                ))
            })?
            .value;
        ensure!(
            score >= compat::FLOOR_MIN,
            Broke(format!(
                "the reference scores only {score:.2} against an identical rerun, so this build is not deterministic; try the CPU"
            ))
        );
        notice::note(format!(
            "the reference scores {score:.2} against an identical rerun"
        ));
        Ok(score)
    }
}
