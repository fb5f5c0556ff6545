//! `refract pick`.

use super::grid::Grid;
use super::measuring::Measuring;
use super::output::Output;
use super::{Exit, paste};
use crate::record::Verdict;
use crate::run::{Extent, Run};
use crate::spec::quantity;
use crate::spec::settings::AxisName;
use crate::verdict::figure::Figure;
use crate::verdict::gate::Rules;
use crate::verdict::pick::{self, Goal, Need};
use anyhow::{Result, ensure};
use clap::Args;

const USUAL_CACHES: [[&str; 2]; 8] = [
    ["f16", "f16"],
    ["q8_0", "q8_0"],
    ["q8_0", "q5_1"],
    ["q8_0", "q4_0"],
    ["q5_1", "q5_1"],
    ["q5_0", "q5_0"],
    ["q4_1", "q4_1"],
    ["q4_0", "q4_0"],
];
/// A context this many times deeper than any measured deserves a warning.
const FAR_BEYOND: usize = 4;

#[derive(Args)]
pub struct Pick {
    /// Choose the smallest variant whose mean KLD is surely at most this
    #[arg(long, value_name = "X", value_parser = quantity::non_negative)]
    max_kld: Option<f64>,
    /// Choose among the variants that take at most this at --at-ctx, buffers included
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    max_memory: Option<u64>,
    /// Keep to what this program can set, and print its settings
    #[arg(long = "for", value_name = "PROGRAM", value_parser = ["llama.cpp", "ollama"], default_value = "llama.cpp")]
    program: String,
    /// Run all chunks of each cell that is tried
    #[arg(long)]
    no_early_stop: bool,
    #[command(flatten)]
    grid: Grid,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    output: Output,
}

impl Pick {
    pub fn run(self) -> Result<Exit> {
        ensure!(
            self.max_kld.is_some() || self.max_memory.is_some(),
            "there is no goal; add --max-kld X, or --max-memory SIZE with --at-ctx N"
        );
        ensure!(
            !self.measuring.speed
                && self
                    .measuring
                    .chosen_axes()
                    .is_none_or(|axes| axes == [AxisName::Kld]),
            "pick goes by KLD alone; drop --axes, --full and --speed, and score its choice afterwards"
        );
        let (mut cells, for_ollama) = (self.grid.cells(&USUAL_CACHES)?, self.program == "ollama");
        cells.retain(|cell| !for_ollama || paste::ollama_can_set(cell));
        ensure!(
            !cells.is_empty(),
            "Ollama can set none of these cells: it takes f16, q8_0 or q4_0, for K and V alike"
        );
        let request = self
            .grid
            .request(&self.measuring, cells, Some(vec![AxisName::Kld]))?;
        if self.grid.dry_run {
            return super::sweep::dry_run(&Run::start(request)?, &self.output);
        }
        let mut run = super::score::start(&self.measuring, request)?;
        let goal = Goal {
            max_kld: self.max_kld,
            max_memory: self.max_memory,
            at_ctx: run.settings().at_ctx,
        };
        let mut picked = pick::pick(
            &run.cells(),
            &run.looks(!self.no_early_stop),
            goal,
            &mut |cells, need| {
                let extent = match need {
                    Need::Size => Extent::default(),
                    Need::Chunks(chunks) => Extent {
                        chunks,
                        ..Extent::default()
                    },
                    Need::Speed => Extent {
                        speed: true,
                        ..Extent::default()
                    },
                };
                run.measure(cells, extent)?;
                cells.iter().map(|&cell| run.cell(cell)).collect()
            },
        )?;
        let mut record = run.record()?;
        let choice = record
            .candidates
            .iter()
            .find(|cell| Some(&cell.label) == picked.label.as_ref());
        picked.settings = choice
            .map(|choice| paste::settings(choice, goal.at_ctx, for_ollama))
            .transpose()?;
        let depth = record
            .candidates
            .iter()
            .filter_map(|cell| Some(cell.kld.ok()?.depth[1]))
            .max()
            .filter(|depth| goal.at_ctx > FAR_BEYOND * (depth + 2));
        record.warnings.extend(depth.map(|depth| format!("the choice is for {} tokens, but KLD was measured only to a depth of {depth}; damage can grow with depth, so check it with --depth", goal.at_ctx)));
        record.warnings.extend(
            Rules {
                limits: Vec::from_iter(self.max_kld.map(|limit| (Figure::MeanKld, limit))),
                ..Rules::default()
            }
            .warnings(record.floor.as_ref()),
        );
        record.verdict = Some(Verdict::Pick(picked));
        self.output.publish(&record)
    }
}
