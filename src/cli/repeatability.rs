//! `refract repeatability`.

use super::Exit;
use super::measuring::Measuring;
use super::output::{Output, write_legacy_report};
use crate::compat::{self, LegacyFlags};
use crate::failure::Broke;
use crate::record::Record;
use crate::record::pairing::difference_in_fitted_layers;
use crate::run::Run;
use crate::spec::Variant;
use crate::spec::flag::{path, spec, whole};
use crate::verdict::spread;
use crate::{notice, report};
use anyhow::{Result, bail, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Repeatability {
    /// The variant to measure
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    candidate: Variant,
    /// How many times
    #[arg(long, value_name = "N", value_parser = whole::<2, 1000>, default_value = "4")]
    runs: usize,
    /// Write each run here in refract-llm's report layout
    #[arg(long, value_name = "DIR", value_parser = path, hide_short_help = true)]
    out_dir: Option<PathBuf>,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    legacy: LegacyFlags,
}

impl Repeatability {
    pub fn run(mut self) -> Result<Exit> {
        let has_flag_of_score = self.legacy.json_out.is_some()
            || self.legacy.measure_floor
            || self.measuring.save_reference.is_some();
        ensure!(
            !has_flag_of_score,
            "--json-out, --measure-floor and --save-reference belong to `score`; use --out-dir here"
        );
        self.legacy.apply_to(&mut self.measuring.choices)?;
        let mut runs = Vec::new();
        let mut first = None;
        for number in 1..=self.runs {
            let record = self.one_run(number, first.as_ref())?;
            runs.push(record.candidates[0].clone());
            first.get_or_insert(record);
        }
        let spread = spread::Repeatability::of(&runs);
        let naming = first.as_ref().map(report::names::naming_of);
        let name = naming.map_or(runs[0].name.clone(), |naming| naming.of(&runs[0].name));
        let document = report::repeatability::document(&spread, &name);
        self.output.show("repeatability", &spread, &document)
    }

    /// Later runs take the groups of the `first`, whatever memory is free by then.
    fn one_run(&self, number: usize, first: Option<&Record>) -> Result<Record> {
        let mut request = self.measuring.request(vec![self.candidate.clone()])?;
        if let Some(first) = first {
            request.settings.group_size = first.settings.group_size;
            request.may_regroup = false;
        }
        if self.out_dir.is_some() {
            compat::prepare_for_layout(&mut request, &self.measuring.choices);
        }
        let record = Run::start(request.for_repeating())?.measure_all()?;
        if number == 1 {
            notice::warn_all(&record.warnings);
        }
        let candidate = &record.candidates[0];
        ensure!(
            candidate.is_ok(),
            Broke(format!(
                "run {number} failed: {}",
                candidate.reason_or_nothing()
            ))
        );
        let difference = first.and_then(|first| difference_in_fitted_layers(&record, first));
        if let Some(difference) = difference {
            bail!(Broke(format!("runs {number} and 1 differ in {difference}")));
        }
        if let Some(folder) = &self.out_dir {
            write_legacy_report(&folder.join(format!("run{number:02}.json")), &record, None)?;
        }
        Ok(record)
    }
}
