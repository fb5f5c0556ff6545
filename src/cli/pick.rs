//! `refract pick`.

use super::Exit;
use super::grid::{GridFlags, show_dry_run};
use super::measuring::Measuring;
use super::output::Output;
use super::stopping::{Stopping, drop_floor_unless_recorded};
use crate::axis::AxisName;
use crate::pick::{Budget, Goal, Program, USUAL_CACHES, pick};
use crate::spec::{Variant, quantity};
use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
pub struct Pick {
    /// Choose the smallest variant whose mean KLD is surely at most this
    #[arg(long, value_name = "X", value_parser = quantity::non_negative)]
    max_kld: Option<f64>,
    /// Choose among the variants that take at most this at --at-ctx, on the host and GPUs together
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    max_memory: Option<u64>,
    /// Choose among those that take at most this on the GPUs; their driver's own share comes on top
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    max_vram: Option<u64>,
    /// Keep to what this program can set, and print its settings
    #[arg(long = "for", value_name = "PROGRAM", default_value = "llama.cpp")]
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
            may_predict: !self.stopping.no_early_stop,
            program: self.program,
        };
        let record = pick(&mut self.measuring.start(request)?, goal)?;
        self.output.publish(&record)
    }
}
