//! `refract gate`.

use super::Exit;
use super::grid::show_dry_run;
use super::inheriting::Inheritance;
use super::limits::Limits;
use super::measuring::Measuring;
use super::output::Output;
use super::stopping::{Stopping, drop_floor_unless_recorded};
use crate::record::{self, Record};
use crate::run::Request;
use crate::spec::Variant;
use crate::spec::flag::{path, spec};
use crate::stats::sequential::CHUNK_LOOKS;
use crate::verdict::{Criterion, Purpose, Rules, judged};
use anyhow::{Result, ensure};
use clap::{Args, Id};
use std::path::PathBuf;

/// The measuring flags that a saved run tolerates, so that one config can serve both uses.
const HARMLESS_BESIDE_A_SAVED_RUN: [&str; 6] = [
    "no_floor",
    "speed",
    "per_token",
    "backend",
    "threads",
    "jobs",
];

fn fixed_by_a_saved_run() -> Vec<Id> {
    let measuring = Measuring::augment_args(clap::Command::new("measuring"));
    let mut fixed = vec![Id::from("candidate"), Id::from("min_chunks")];
    fixed.extend(measuring.get_arguments().map(|flag| flag.get_id().clone()));
    fixed.retain(|id| !HARMLESS_BESIDE_A_SAVED_RUN.contains(&id.as_str()));
    fixed
}

#[derive(Args)]
pub struct Gate {
    /// A saved run to judge, with no model
    #[arg(value_name = "RUN.json", value_parser = path)]
    #[arg(conflicts_with_all = fixed_by_a_saved_run())]
    run: Option<PathBuf>,
    /// The variant to measure; repeatable
    #[arg(long, value_name = "SPEC", value_parser = spec)]
    candidate: Vec<Variant>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    stopping: Stopping,
    /// Say what it would take, and what a server would be sent, and run nothing
    #[arg(long, conflicts_with = "run")]
    dry_run: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Gate {
    pub fn run(mut self) -> Result<Exit> {
        let mut rules = self.limits.rules()?;
        ensure!(
            !rules.is_empty(),
            "a gate needs a limit; add one, such as --max-kld 0.005 or --baseline RUN.json"
        );
        if let Some(file) = &self.run {
            let record = record::load(file)?;
            rules.suit(
                record
                    .candidates
                    .iter()
                    .filter_map(|candidate| candidate.label.variant()),
            );
            return self
                .output
                .publish(&judged(record, &rules, Purpose::Saved)?);
        }
        rules.suit(self.candidate.iter());
        self.inherit(&rules)?;
        let request = self.request(&rules)?;
        if self.dry_run {
            return show_dry_run(request, &self.output);
        }
        let record = self.measure(request, &rules)?;
        self.output.publish(&judged(record, &rules, Purpose::Gate)?)
    }

    fn inherit(&mut self, rules: &Rules) -> Result<()> {
        let Some(baseline) = &rules.baseline else {
            return Ok(());
        };
        let mut inheritance = Inheritance::from(&baseline.record);
        inheritance.take_variants(&mut self.measuring, &mut self.candidate);
        // A reference file fixes the protocol itself.
        if self.measuring.reference_file.is_none() {
            let choices = &mut self.measuring.choices;
            let axes = rules.axes(choices.chosen_axes())?;
            inheritance.take_protocol(choices, &axes, !rules.limits.is_empty());
        }
        inheritance.announce();
        Ok(())
    }

    fn request(&self, rules: &Rules) -> Result<Request> {
        ensure!(
            !self.candidate.is_empty(),
            "there is nothing to judge; give a saved RUN.json, or -m MODEL and --candidate SPEC"
        );
        let choices = &self.measuring.choices;
        ensure!(
            !(choices.no_floor && rules.has_limit(Criterion::is_over_floor)),
            "--max-floor-multiple needs the floor; drop --no-floor"
        );
        let axes = rules.axes(choices.chosen_axes())?;
        let mut request = self.measuring.request_on(axes, self.candidate.clone())?;
        request.settings.speed |= rules.has_limit(Criterion::is_speed);
        self.stopping.apply_to(&mut request);
        if let Some(baseline) = &rules.baseline {
            // Too few of a glance's chunks may be among the baseline's.
            request.least_chunks = request
                .least_chunks
                .map(|least| least.max(CHUNK_LOOKS.first));
            if request.reference_file.is_none() {
                request.settings.shared_prefix = baseline.record.settings.shared_prefix;
            }
        }
        if !rules.needs_floor() {
            drop_floor_unless_recorded(
                &mut request,
                &self.output,
                self.measuring.save_reference.is_some(),
            );
        }
        request.insist_on_named_build()?;
        Ok(request)
    }

    fn measure(&self, request: Request, rules: &Rules) -> Result<Record> {
        let mut run = self.measuring.start(request)?;
        if let Some(baseline) = &rules.baseline {
            baseline.check_ahead(&run.record()?, run.planned_chunks(), run.tasks())?;
        }
        if self.stopping.no_early_stop {
            return run.measure_all();
        }
        run.measure_while(|record| rules.wanted(record))
    }
}
