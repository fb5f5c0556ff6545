//! `refract gate`.

use super::limits::{Limits, axes_for};
use super::measuring::Measuring;
use super::output::Output;
use super::{Exit, path};
use crate::record;
use crate::spec::Variant;
use crate::verdict::figure::Figure;
use crate::verdict::judging::{Purpose, judged};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

const FIXED_BY_A_SAVED_RUN: &[&str] = &[
    "model",
    "candidate",
    "reference",
    "reference_file",
    "save_reference",
    "corpus",
    "prompts",
    "axes",
    "full",
    "chunks",
    "ctx",
    "depth",
    "n_predict",
    "seed",
    "exact",
    "raw",
    "chat_template",
    "chat_template_kwargs",
    "parse_special",
    "needle_lengths",
    "needle_depths",
    "needle_trials",
    "haystack",
    "at_ctx",
    "no_cache",
    "bin_dir",
    "timeout",
    "ram",
    "ngl",
    "ub",
    "n_cpu_moe",
    "override_tensor",
    "tensor_split",
];

#[derive(Args)]
pub struct Gate {
    /// A saved run to judge, with no model
    #[arg(value_name = "RUN.json", value_parser = path, conflicts_with_all = FIXED_BY_A_SAVED_RUN)]
    run: Option<PathBuf>,
    /// The variant to measure; repeatable
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
    candidate: Vec<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run all chunks even once the outcome is sure
    #[arg(long)]
    no_early_stop: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Gate {
    pub fn run(self) -> Result<Exit> {
        let rules = self.limits.rules()?;
        ensure!(
            !rules.is_empty(),
            "a gate needs a limit; add one, such as --max-kld 0.005 or --baseline RUN.json"
        );
        if let Some(file) = &self.run {
            return self
                .output
                .publish(&judged(record::load(file)?, &rules, Purpose::Saved)?);
        }
        ensure!(
            !self.candidate.is_empty(),
            "there is nothing to judge; give a saved RUN.json, or -m MODEL and --candidate SPEC"
        );
        let is_limited =
            |test: fn(Figure) -> bool| rules.limits.iter().any(|(figure, _)| test(*figure));
        ensure!(
            !(self.measuring.no_floor && is_limited(|figure| figure == Figure::FloorMultiple)),
            "--max-floor-multiple needs the floor; drop --no-floor"
        );
        let mut request = self.measuring.request_for(
            self.candidate.clone(),
            Some(axes_for(&rules, self.measuring.chosen_axes())?),
        )?;
        request.settings.speed |= is_limited(Figure::is_speed);
        request.insist_on_named_build()?;
        let mut run = super::score::start(&self.measuring, request)?;
        if let Some(baseline) = &rules.baseline {
            let unmeasured = run.record()?;
            baseline.check_comparable(&unmeasured)?;
            if let Some(planned) = run.planned_chunks() {
                baseline.check_chunks(&planned, &unmeasured)?;
            }
        }
        let record =
            run.measure_until(
                !self.no_early_stop,
                |record| Ok(!rules.is_undecided(record)),
            )?;
        self.output.publish(&judged(record, &rules, Purpose::Gate)?)
    }
}
