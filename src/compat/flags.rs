//! The flags of the Python REFRACT, so that its scripts keep working.

use crate::axis::needle::NeedleFlags;
use crate::axis::{AxisName, Choices};
use crate::notice;
use crate::run::Request;
use crate::spec::flag::{MOST_TOKENS, path, whole};
use crate::spec::quantity::non_negative;
use anyhow::{Result, ensure};
use std::path::PathBuf;

/// Their needle contexts double from this.
const FIRST_NEEDLE_LENGTH: usize = 4096;

/// Flags that only the Python REFRACT has.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "For scripts written for refract-llm")]
pub struct LegacyFlags {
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
    #[arg(long, value_name = "X,X", value_delimiter = ',')]
    #[arg(value_parser = non_negative, hide_short_help = true)]
    rniah_positions: Vec<f64>,
    /// Insist on --corpus
    #[arg(long, hide_short_help = true)]
    no_auto_fetch: bool,
    /// Draw no progress bars
    #[arg(long, hide_short_help = true)]
    no_progress: bool,
}

impl LegacyFlags {
    /// Changes our own flags to say the same.
    pub fn apply_to(&self, choices: &mut Choices) -> Result<()> {
        let before = choices.chosen_axes().unwrap_or(choices.usual_axes());
        let axes = self.axes_from(&before);
        ensure!(
            !axes.is_empty(),
            "every axis is skipped; drop --skip-gtm or --skip-kld"
        );
        let is_on_embedded_corpus = choices.corpus.is_empty() && axes.contains(&AxisName::Kld);
        ensure!(
            !(self.no_auto_fetch && is_on_embedded_corpus),
            "--no-auto-fetch needs --corpus FILE"
        );
        // Axes that nobody chose are left open, since a reference file then has its own.
        if axes != before {
            choices.full = false;
            choices.axes = axes;
        }
        self.apply_to_needles(&mut choices.of_axes.needle)?;
        if self.no_progress {
            notice::hide_bars();
        }
        Ok(())
    }

    fn axes_from(&self, before: &[AxisName]) -> Vec<AxisName> {
        let runs = |axis: &AxisName| match axis {
            AxisName::Kld if self.skip_kld => false,
            AxisName::Trajectory if self.skip_gtm => false,
            AxisName::Needle if self.axis_rniah => true,
            AxisName::Perturbation if self.axis_plad => true,
            _ => before.contains(axis),
        };
        AxisName::all().filter(runs).collect()
    }

    fn apply_to_needles(&self, needle: &mut NeedleFlags) -> Result<()> {
        for share in &self.rniah_positions {
            ensure!(
                *share <= 1.0,
                "--rniah-positions takes fractions from 0 to 1"
            );
            needle.needle_depths.push(100.0 * share);
        }
        let Some(longest) = self.rniah_up_to.or(self.rniah_ctx_max) else {
            return Ok(());
        };
        if needle.needle_lengths.is_empty() {
            let mut length = longest.min(FIRST_NEEDLE_LENGTH);
            while length <= longest {
                needle.needle_lengths.push(length);
                length *= 2;
            }
        }
        if let Some(most) = self.rniah_ctx_max {
            needle.needle_lengths.retain(|length| *length <= most);
        }
        ensure!(
            !needle.needle_lengths.is_empty(),
            "--rniah-ctx-max leaves no needle length; raise it"
        );
        needle.needle_trials.get_or_insert(1);
        Ok(())
    }
}

/// Gets a request ready for a report in their layout, which needs each candidate's own answers.
pub fn prepare_for_layout(request: &mut Request, choices: &Choices) {
    request.settings.free_answers = true;
    let scores_embedded = choices.corpus.is_empty() && request.reference_file.is_none();
    if scores_embedded && request.settings.runs(AxisName::Kld) {
        request.warnings.push(
            "this used the embedded corpus, while refract-llm's default is WikiText-2; \
             for figures that compare, pass --corpus \"$(refract fetch)\""
                .into(),
        );
    }
}
