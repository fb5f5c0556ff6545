//! The flags of the Python REFRACT, so that its scripts keep working.

use super::measuring::Measuring;
use super::{MOST_TOKENS, path, whole};
use crate::record::Record;
use crate::run::Request;
use crate::spec::settings::AxisName;
use crate::spec::{Variant, quantity};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For scripts written for refract-llm")]
pub struct Legacy {
    /// Write the result in refract-llm's report layout
    #[arg(long, value_name = "FILE", value_parser = path, hide_short_help = true)]
    pub json_out: Option<PathBuf>,
    /// First rerun the reference unchanged, and stop if it scores under 99.5
    #[arg(long, hide_short_help = true)]
    pub measure_floor: bool,
    /// Leave out the trajectory axis
    #[arg(long, hide_short_help = true)]
    skip_gtm: bool,
    /// Leave out the KLD axis
    #[arg(long, hide_short_help = true)]
    skip_kld: bool,
    /// Both name the trajectory axis
    #[arg(long, value_parser = ["gtm", "trajectory"], hide_short_help = true)]
    axis_a: Option<String>,
    /// Add the needle axis
    #[arg(long, hide_short_help = true)]
    axis_rniah: bool,
    /// Add the perturbation axis
    #[arg(long, hide_short_help = true)]
    axis_plad: bool,
    /// Needle contexts double from 4096 up to this
    #[arg(long, value_name = "N", value_parser = whole::<64, MOST_TOKENS>, hide_short_help = true)]
    rniah_up_to: Option<usize>,
    /// Leave out longer needle contexts
    #[arg(long, value_name = "N", value_parser = whole::<64, MOST_TOKENS>, hide_short_help = true)]
    rniah_ctx_max: Option<usize>,
    /// Needle depths as fractions
    #[arg(long, value_name = "X,X", value_delimiter = ',', value_parser = quantity::non_negative, hide_short_help = true)]
    rniah_positions: Vec<f64>,
    /// Insist on --corpus
    #[arg(long, hide_short_help = true)]
    no_auto_fetch: bool,
    /// Draw no progress bars
    #[arg(long, hide_short_help = true)]
    no_progress: bool,
}

impl Legacy {
    /// `their_layout` says whether a report in their layout will be written.
    pub fn request(
        &self,
        measuring: &Measuring,
        candidates: Vec<Variant>,
        their_layout: bool,
    ) -> Result<Request> {
        let (mut measuring, chosen) = (measuring.clone(), measuring.chosen_axes());
        let (added, skipped) = (
            [false, false, self.axis_rniah, self.axis_plad],
            [self.skip_kld, self.skip_gtm, false, false],
        );
        let usual = chosen.clone().unwrap_or(AxisName::USUAL.into());
        let axes: Vec<_> = AxisName::ALL
            .into_iter()
            .filter(|&axis| {
                (usual.contains(&axis) || added[axis as usize]) && !skipped[axis as usize]
            })
            .collect();
        ensure!(
            !axes.is_empty(),
            "every axis is skipped; drop --skip-gtm or --skip-kld"
        );
        let on_embedded = measuring.corpus.is_empty() && axes.contains(&AxisName::Kld);
        ensure!(
            !(self.no_auto_fetch && on_embedded),
            "--no-auto-fetch needs --corpus FILE"
        );
        ensure!(
            self.rniah_positions.iter().all(|share| *share <= 1.0),
            "--rniah-positions takes fractions from 0 to 1"
        );
        measuring
            .needle_depths
            .extend(self.rniah_positions.iter().map(|share| 100.0 * share));
        if let Some(most) = self.rniah_up_to.or(self.rniah_ctx_max) {
            if measuring.needle_lengths.is_empty() {
                measuring.needle_lengths =
                    std::iter::successors(Some(most.min(4096)), |length| Some(2 * length))
                        .take_while(|length| *length <= most)
                        .collect();
            }
            measuring
                .needle_lengths
                .retain(|length| *length <= self.rniah_ctx_max.unwrap_or(usize::MAX));
            ensure!(
                !measuring.needle_lengths.is_empty(),
                "--rniah-ctx-max leaves no needle length; raise it"
            );
            measuring.needle_trials.get_or_insert(1);
        }
        if self.no_progress {
            crate::notice::hide_bars();
        }
        let mut request =
            measuring.request_for(candidates, if axes == usual { chosen } else { Some(axes) })?;
        request.settings.free_answers = their_layout;
        if their_layout && on_embedded && request.reference_file.is_none() {
            request.warnings.push("this used the embedded corpus, while refract-llm's default is WikiText-2; for figures that compare, pass --corpus \"$(refract fetch)\"".into());
        }
        Ok(request)
    }
}

/// A run's one candidate in their layout.
pub fn report(record: &Record, rerun: Option<f64>) -> Result<String> {
    let diagnosis = Vec::from_iter(crate::report::diagnosis::findings(record));
    super::output::json(&crate::compat::report(
        record,
        &record.candidates[0],
        rerun,
        &diagnosis,
    ))
}
