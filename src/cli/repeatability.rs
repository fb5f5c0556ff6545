//! `refract repeatability`.

use super::legacy::Legacy;
use super::measuring::Measuring;
use super::output::Output;
use super::{Exit, path, whole};
use crate::document::{Block, Cell, Document, FIVE_DIGITS, THREE_DIGITS};
use crate::failure::Broke;
use crate::record::Candidate;
use crate::run::Run;
use crate::spec::Variant;
use crate::spec::settings::AxisName;
use crate::stats::{interval::Mean, median};
use crate::verdict::figure::Figure;
use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Args)]
pub struct Repeatability {
    /// The variant to measure
    #[arg(long, value_name = "SPEC", value_parser = super::spec)]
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
    legacy: Legacy,
}

#[derive(Serialize)]
struct Spread {
    id: String,
    figure: String,
    min: f64,
    median: f64,
    max: f64,
    standard_deviation: f64,
    values: Vec<f64>,
}

fn spread(figure: Figure, runs: &[Candidate]) -> Option<Spread> {
    let values: Vec<f64> = runs
        .iter()
        .map(|run| Some(figure.evidence(run, None)?.estimate.value))
        .collect::<Option<_>>()?;
    // Around the first value, so that identical runs give exactly 0.
    let standard_deviation = Mean::of(values.iter().map(|value| value - values[0]))
        .standard_error?
        * (values.len() as f64).sqrt();
    Some(Spread {
        id: figure.id(),
        figure: figure.name(),
        min: values.iter().copied().reduce(f64::min)?,
        median: median(values.clone()),
        max: values.iter().copied().reduce(f64::max)?,
        standard_deviation,
        values,
    })
}

impl Repeatability {
    pub fn run(self) -> Result<Exit> {
        ensure!(
            self.legacy.json_out.is_none()
                && !self.legacy.measure_floor
                && self.measuring.save_reference.is_none(),
            "--json-out, --measure-floor and --save-reference belong to `score`; use --out-dir here"
        );
        let (file, mut runs) = (
            |number: usize| {
                self.out_dir
                    .as_ref()
                    .map(|folder| folder.join(format!("run{number:02}.json")))
            },
            Vec::new(),
        );
        for number in 1..=self.runs {
            let mut request = self.legacy.request(
                &self.measuring,
                vec![self.candidate.clone()],
                self.out_dir.is_some(),
            )?;
            (request.no_cache, request.settings.floor) = (true, false);
            let mut record = Run::start(request)?.measure_all()?;
            record
                .warnings
                .iter()
                .filter(|_| number == 1)
                .for_each(crate::notice::warn);
            ensure!(
                record.candidates[0].is_ok(),
                Broke(format!(
                    "run {number} failed: {}",
                    record.candidates[0].reason.as_deref().unwrap_or("")
                ))
            );
            file(number).iter().try_for_each(|file| {
                crate::disk::write(file, super::legacy::report(&record, None)?)
            })?;
            runs.push(record.candidates.swap_remove(0));
        }
        let figures = [
            Figure::MeanKld,
            Figure::PplRatio,
            Figure::SameTop,
            Figure::DecodeKld,
        ]
        .into_iter()
        .chain(AxisName::ALL.map(Figure::Score))
        .chain([Figure::Composite, Figure::PrefillSpeed, Figure::DecodeSpeed]);
        let spreads: Vec<Spread> = figures.filter_map(|figure| spread(figure, &runs)).collect();
        let identical = spreads
            .iter()
            .all(|spread| spread.min == spread.max || spread.id.ends_with("_speed"));
        let rows = spreads.iter().map(|spread| {
            [(&spread.figure).into()]
                .into_iter()
                .chain(
                    [spread.min, spread.median, spread.max]
                        .map(|value| Cell::number(value, FIVE_DIGITS)),
                )
                .chain([Cell::number(spread.standard_deviation, THREE_DIGITS)])
                .collect()
        });
        let lead = format!(
            "{} runs of {} gave {}.",
            self.runs,
            runs[0].name,
            if identical {
                "identical figures"
            } else {
                "different figures; a difference between variants means nothing below this spread"
            }
        );
        let blocks = vec![
            Block::Lead(lead),
            Block::table(
                &["Figure", "Least", "Median", "Most", "Standard deviation"],
                rows,
            ),
        ];
        self.output.show(
            "repeatability",
            &serde_json::json!({ "runs": self.runs, "identical": identical, "figures": spreads }),
            &Document {
                title: "Repeatability".into(),
                blocks,
            },
        )
    }
}
