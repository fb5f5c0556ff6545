//! The limits of a gate, as flags.

use super::path;
use crate::record::{self, Outcome};
use crate::spec::quantity::{least_out_of_100, non_negative, percent};
use crate::spec::settings::AxisName;
use crate::verdict::baseline::Baseline;
use crate::verdict::figure::Figure;
use crate::verdict::gate::Rules;
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

macro_rules! limits {
    ($($(#[$help:meta])* $flag:ident: $parser:expr => $figure:expr;)*) => {
        #[derive(Args)]
        #[command(next_help_heading = "Limits")]
        struct Figures {
            $($(#[$help])* #[arg(long, value_name = "X", value_parser = $parser)] $flag: Option<f64>,)*
        }

        impl Figures {
            fn given(&self) -> Vec<(Figure, f64)> {
                [$(self.$flag.map(|limit| ($figure, limit))),*].into_iter().flatten().collect()
            }
        }
    };
}

limits! {
    /// Mean KLD
    max_kld: non_negative => Figure::MeanKld;
    /// The 99th percentile of KLD
    max_p99_kld: non_negative => Figure::P99Kld;
    /// The 99.9th percentile of KLD
    max_p999_kld: non_negative => Figure::P999Kld;
    /// Mean KLD along the reference's answers
    max_decode_kld: non_negative => Figure::DecodeKld;
    /// Mean KLD over the floor's
    max_floor_multiple: non_negative => Figure::FloorMultiple;
    /// Perplexity over the reference's, such as 1.01
    max_ppl_ratio: non_negative => Figure::PplRatio;
    /// Percentage of tokens with the same likeliest token
    min_same_top: least_out_of_100 => Figure::SameTop;
    /// The composite score
    min_score: least_out_of_100 => Figure::Composite;
    /// The KLD axis's score
    min_kld_score: least_out_of_100 => Figure::Score(AxisName::Kld);
    /// The trajectory axis's score
    min_trajectory_score: least_out_of_100 => Figure::Score(AxisName::Trajectory);
    /// The needle axis's score
    min_needle_score: least_out_of_100 => Figure::Score(AxisName::Needle);
    /// The perturbation axis's score
    min_perturbation_score: least_out_of_100 => Figure::Score(AxisName::Perturbation);
    /// Measured prefill tokens a second
    min_prefill_speed: non_negative => Figure::PrefillSpeed;
    /// Measured decode tokens a second
    min_decode_speed: non_negative => Figure::DecodeSpeed;
    /// Real bits per weight
    max_bits_per_weight: non_negative => Figure::BitsPerWeight;
    /// Ternary experts: the worst layer's relative error
    #[arg(hide_short_help = true)]
    max_layer_error: non_negative => Figure::LayerError;
    /// Ternary experts: the worst layer's cosine
    #[arg(hide_short_help = true)]
    min_layer_cosine: non_negative => Figure::LayerCosine;
    /// Ternary experts: the last hidden state's relative error
    #[arg(hide_short_help = true)]
    max_chain_error: non_negative => Figure::ChainError;
    /// Ternary experts: the last hidden state's cosine
    #[arg(hide_short_help = true)]
    min_chain_cosine: non_negative => Figure::ChainCosine;
}

#[derive(Args)]
pub struct Limits {
    #[command(flatten)]
    figures: Figures,
    /// An earlier run.json on the same tokens
    #[arg(long, value_name = "FILE", value_parser = path)]
    baseline: Option<PathBuf>,
    /// How far KLD may rise above the baseline's, beyond the floor
    #[arg(long, value_name = "PCT", value_parser = percent, requires = "baseline", default_value = "10%")]
    max_regression: f64,
    /// How far the reference's own perplexity may move from the baseline's
    #[arg(long, value_name = "PCT", value_parser = percent, requires = "baseline", default_value = "1%")]
    max_reference_drift: f64,
    /// Settle an inconclusive gate
    #[arg(long, value_name = "OUTCOME", value_parser = ["pass", "fail"])]
    on_inconclusive: Option<String>,
}

impl Limits {
    pub fn rules(&self) -> Result<Rules> {
        let baseline = self.baseline.as_deref().map(record::load).transpose()?;
        Ok(Rules {
            limits: self.figures.given(),
            baseline: baseline.map(|record| Baseline {
                record,
                max_regression_pct: self.max_regression,
                max_reference_drift_pct: self.max_reference_drift,
            }),
            on_inconclusive: self.on_inconclusive.as_ref().map(|outcome| {
                if outcome == "pass" {
                    Outcome::Pass
                } else {
                    Outcome::Fail
                }
            }),
        })
    }
}

/// The axes that were chosen, which must cover the limits, or else just those that the limits need.
pub fn axes_for(rules: &Rules, chosen: Option<Vec<AxisName>>) -> Result<Vec<AxisName>> {
    let is_limited = |axis| {
        rules
            .limits
            .iter()
            .any(|(figure, _)| figure.axis() == Some(axis))
            || (axis == AxisName::Kld && rules.baseline.is_some())
    };
    let in_composite = |axis| {
        AxisName::USUAL.contains(&axis)
            && rules
                .limits
                .iter()
                .any(|(figure, _)| *figure == Figure::Composite)
    };
    let Some(chosen) = chosen else {
        return Ok(AxisName::ALL
            .into_iter()
            .filter(|&axis| is_limited(axis) || in_composite(axis))
            .collect());
    };
    let missing = AxisName::ALL
        .into_iter()
        .find(|axis| is_limited(*axis) && !chosen.contains(axis));
    ensure!(
        missing.is_none(),
        "a limit needs the {} axis, which --axes leaves out; add it",
        missing.map_or("", AxisName::name)
    );
    Ok(chosen)
}
