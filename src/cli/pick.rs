//! `refract pick`.

use super::Exit;
use super::grid::{GridFlags, show_dry_run};
use super::measuring::Measuring;
use super::output::Output;
use super::stopping::{Stopping, drop_floor_unless_recorded};
use crate::axis::{AxisName, ChunkCount};
use crate::pick::{Budget, DeepRun, Goal, Program, USUAL_CACHES, pick};
use crate::record::Record;
use crate::run::Run;
use crate::spec::{Variant, quantity};
use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
pub struct Pick {
    /// Choose the smallest variant whose mean KLD is surely at most this
    #[arg(long, value_name = "X", value_parser = quantity::non_negative)]
    #[arg(help_heading = "Goal")]
    max_kld: Option<f64>,
    /// Choose among the variants that take at most this at --at-ctx, on the host and GPUs together
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    #[arg(help_heading = "Goal")]
    max_memory: Option<u64>,
    /// Choose among those that take at most this on the GPUs; their driver's own share comes on top
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    #[arg(help_heading = "Goal")]
    max_vram: Option<u64>,
    /// Choose the variant with which the longest context fits that memory
    #[arg(long, conflicts_with = "at_ctx")]
    #[arg(help_heading = "Goal")]
    longest_context: bool,
    /// Do not measure the choice again at the depth of a long context
    #[arg(long)]
    no_depth_check: bool,
    /// Keep to what this program can set, and print its settings
    #[arg(long = "for", value_name = "PROGRAM", default_value = "llama.cpp")]
    #[arg(help_heading = "Goal")]
    program: Program,
    #[command(flatten)]
    stopping: Stopping,
    #[command(flatten)]
    cells: GridFlags,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Pick {
    pub fn run(self) -> Result<Exit> {
        ensure!(
            self.max_kld.is_some() || self.max_memory.is_some() || self.max_vram.is_some(),
            "there is no goal; add --max-kld X, or --max-memory SIZE or --max-vram SIZE with \
             --at-ctx N"
        );
        ensure!(
            !self.longest_context || self.max_memory.is_some() || self.max_vram.is_some(),
            "--longest-context needs a budget; add --max-memory SIZE or --max-vram SIZE"
        );
        let axes = vec![AxisName::Kld];
        let choices = &self.measuring.choices;
        ensure!(
            !choices.speed && choices.chosen_axes().is_none_or(|chosen| chosen == axes),
            "pick goes by KLD alone; drop --axes, --full and --speed, \
             and score its choice afterwards"
        );
        let mut cells = self.cells.grid().cells(&USUAL_CACHES)?;
        ensure!(
            !cells.iter().any(Variant::is_served),
            "pick goes by memory, which a server does not tell; use sweep for servers"
        );
        self.program.keep_settable(&mut cells)?;
        let executor = self.cells.executor()?;
        let mut request = self.measuring.request_on(axes, cells)?.for_grid(executor);
        self.stopping.apply_to(&mut request);
        drop_floor_unless_recorded(
            &mut request,
            &self.output,
            self.measuring.save_reference.is_some(),
        );
        if self.cells.dry_run {
            return show_dry_run(request, &self.output);
        }
        let goal = Goal {
            max_kld: self.max_kld,
            budget: Budget {
                memory: self.max_memory,
                vram: self.max_vram,
            },
            seeks_longest_context: self.longest_context,
            may_predict: !self.stopping.no_early_stop,
            program: self.program,
        };
        // A reference file fixes the depth.
        let checks_depth = (self.longest_context || choices.at_ctx.is_some())
            && !self.no_depth_check
            && self.measuring.reference_file.is_none();
        let at_depth = |deep_run| self.measure_at_depth(deep_run);
        let record = pick(
            &mut self.measuring.start(request)?,
            goal,
            checks_depth.then_some(&at_depth),
        )?;
        self.output.publish(&record)
    }

    fn measure_at_depth(&self, deep_run: DeepRun) -> Result<Record> {
        let mut measuring = self.measuring.clone();
        measuring.choices.no_floor = true;
        measuring.choices.chunks = Some(ChunkCount::AtMost(deep_run.chunks));
        // Half of --ctx is scored after that depth.
        measuring.choices.depth = Some(deep_run.depth);
        let request = measuring.request_on(vec![AxisName::Kld], vec![deep_run.variant])?;
        Run::start(request.for_grid(self.cells.executor()?))?.measure_all()
    }
}
