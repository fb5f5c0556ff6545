//! The limits of a gate, as flags.

use crate::axis::Bound;
use crate::record::{self, Outcome};
use crate::spec::flag::path;
use crate::spec::quantity::{least_out_of_100, non_negative, percent, percent_up_to_100};
use crate::verdict::{Baseline, Criterion, Limit, Rules};
use anyhow::Result;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use std::path::PathBuf;

#[derive(Args)]
pub struct Limits {
    #[command(flatten)]
    on_figures: FigureLimits,
    /// An earlier run.json on the same tokens
    #[arg(long, value_name = "FILE", value_parser = path)]
    baseline: Option<PathBuf>,
    /// How far KLD may rise above the baseline's, beyond the floor
    #[arg(long, value_name = "PCT", value_parser = percent)]
    #[arg(requires = "baseline", default_value = "10%")]
    max_regression: f64,
    /// How far the reference's own perplexity may move from the baseline's
    #[arg(long, value_name = "PCT", value_parser = percent)]
    #[arg(requires = "baseline", default_value = "1%")]
    max_reference_drift: f64,
    /// How many points of accuracy each task may lose against the baseline
    #[arg(long, value_name = "POINTS", value_parser = percent_up_to_100)]
    #[arg(requires = "baseline", default_value = "2")]
    max_accuracy_regression: f64,
    /// Settle an inconclusive gate
    #[arg(long, value_name = "OUTCOME")]
    on_inconclusive: Option<Settlement>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Settlement {
    Pass,
    Fail,
}

impl Limits {
    pub fn rules(&self) -> Result<Rules> {
        let mut baseline = None;
        if let Some(file) = &self.baseline {
            baseline = Some(Baseline {
                record: record::load(file)?,
                max_regression_pct: self.max_regression,
                max_reference_drift_pct: self.max_reference_drift,
                max_accuracy_regression: self.max_accuracy_regression,
                is_for_servers: false,
            });
        }
        Ok(Rules {
            limits: self.on_figures.given.clone(),
            baseline,
            on_inconclusive: self.on_inconclusive.map(|settlement| match settlement {
                Settlement::Pass => Outcome::Pass,
                Settlement::Fail => Outcome::Fail,
            }),
        })
    }
}

/// One flag for each criterion, so that an axis's limits need no line here.
struct FigureLimits {
    given: Vec<Limit>,
}

fn flag_of(criterion: Criterion) -> Arg {
    let terms = criterion.terms;
    let parser = match terms.bound {
        Bound::AtLeastOutOf100 => least_out_of_100,
        Bound::AtMostOutOf100 => percent_up_to_100,
        Bound::AtMost | Bound::AtLeast => non_negative,
    };
    Arg::new(terms.flag)
        .long(terms.flag)
        .value_name("X")
        .value_parser(parser)
        .help(terms.help)
        .hide_short_help(criterion.is_proxy())
}

impl Args for FigureLimits {
    fn augment_args(command: Command) -> Command {
        command
            .next_help_heading("Limits")
            .args(Criterion::all().into_iter().map(flag_of))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for FigureLimits {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for criterion in Criterion::all() {
            if let Some(&value) = matches.get_one(criterion.terms.flag) {
                given.push(Limit { criterion, value });
            }
        }
        Ok(Self { given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
