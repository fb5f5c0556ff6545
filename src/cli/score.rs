//! `refract score`.

use super::Exit;
use super::grid::show_dry_run;
use super::measuring::Measuring;
use super::output::{Output, write_legacy_report};
use crate::compat::{self, LegacyFlags};
use crate::failure::OrBroke;
use crate::notice;
use crate::spec::Variant;
use crate::spec::flag::spec;
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Score {
    /// The variant to measure, such as ctk=q8_0,ctv=q4_0 or quant=q4_k_m
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    candidate: Option<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Say what it would take, and what a server would be sent, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    legacy: LegacyFlags,
}

impl Score {
    pub fn run(mut self) -> Result<Exit> {
        ensure!(
            self.candidate.is_some() || self.measuring.save_reference.is_some(),
            "no candidate was given; add one, such as --candidate ctk=q8_0,ctv=q8_0"
        );
        self.legacy.apply_to(&mut self.measuring.choices)?;
        let mut request = self
            .measuring
            .request(Vec::from_iter(self.candidate.clone()))?;
        // A page shows whole answers side by side.
        request.settings.free_answers |=
            self.output.out.is_some() || self.output.html_out.is_some();
        if self.legacy.json_out.is_some() {
            compat::prepare_for_layout(&mut request, &self.measuring.choices);
        }
        if self.dry_run {
            return show_dry_run(request, &self.output);
        }
        let mut run = self.measuring.start(request)?;
        if self.candidate.is_none() {
            return if self.output.writes_record() {
                self.output.publish(&run.record()?)
            } else {
                Ok(Exit::Done)
            };
        }
        let rerun = self.rerun_reference_if_asked()?;
        let record = run.measure_all()?;
        // A result that could not be saved is still shown.
        let saved = match &self.legacy.json_out {
            Some(file) if record.candidates[0].is_ok() => {
                write_legacy_report(file, &record, rerun).or_broke()
            }
            _ => Ok(()),
        };
        let exit = self.output.publish(&record)?;
        saved?;
        Ok(exit)
    }

    fn rerun_reference_if_asked(&self) -> Result<Option<f64>> {
        if !self.legacy.measure_floor {
            return Ok(None);
        }
        let reference = self.measuring.reference.clone().unwrap_or_default();
        let score = compat::score_of_rerun(self.measuring.request(vec![reference])?)?;
        notice::note(format!(
            "the reference scores {score:.2} against an identical rerun"
        ));
        Ok(Some(score))
    }
}
