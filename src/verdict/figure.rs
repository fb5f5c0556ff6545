//! The figures that a limit can be set on.

use crate::record::{Candidate, Retrieval};
use crate::spec::settings::AxisName;
use crate::stats::Estimate;
use crate::stats::sequential::{FINAL_ERROR, Scale, error_rate};

/// Resampling cannot see past the largest value, so a percentile needs this many tokens beyond it.
const LEAST_TAIL_TOKENS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    MeanKld,
    P99Kld,
    P999Kld,
    DecodeKld,
    FloorMultiple,
    PplRatio,
    SameTop,
    Score(AxisName),
    Composite,
    PrefillSpeed,
    DecodeSpeed,
    BitsPerWeight,
    LayerError,
    LayerCosine,
    ChainError,
    ChainCosine,
}

/// A figure with what is needed to decide on it.
pub struct Evidence {
    pub estimate: Estimate,
    pub units: usize,
    pub unit: &'static str,
    /// For a figure on the corpus: how many chunks a run must have for each of these units.
    pub chunks_per_unit: Option<usize>,
    pub error_rate: f64,
    pub scale: Scale,
}

impl Figure {
    /// Records store it: it never changes.
    pub fn id(self) -> String {
        match self {
            Self::MeanKld => "kld",
            Self::P99Kld => "p99_kld",
            Self::P999Kld => "p999_kld",
            Self::DecodeKld => "decode_kld",
            Self::FloorMultiple => "floor_multiple",
            Self::PplRatio => "ppl_ratio",
            Self::SameTop => "same_top",
            Self::Score(axis) => return format!("{}_score", axis.name()),
            Self::Composite => "score",
            Self::PrefillSpeed => "prefill_speed",
            Self::DecodeSpeed => "decode_speed",
            Self::BitsPerWeight => "bits_per_weight",
            Self::LayerError => "layer_error",
            Self::LayerCosine => "layer_cosine",
            Self::ChainError => "chain_error",
            Self::ChainCosine => "chain_cosine",
        }
        .into()
    }

    pub fn name(self) -> String {
        match self {
            Self::MeanKld => "mean KLD",
            Self::P99Kld => "p99 KLD",
            Self::P999Kld => "p99.9 KLD",
            Self::DecodeKld => "decode-path KLD",
            Self::FloorMultiple => "multiple of the floor",
            Self::PplRatio => "PPL ratio",
            Self::SameTop => "same top token (%)",
            Self::Score(axis) => return format!("{} score", axis.name()),
            Self::Composite => "composite",
            Self::PrefillSpeed => "prefill tokens/s",
            Self::DecodeSpeed => "decode tokens/s",
            Self::BitsPerWeight => "bits per weight",
            Self::LayerError => "worst layer's relative error",
            Self::LayerCosine => "worst layer's cosine",
            Self::ChainError => "chain's relative error",
            Self::ChainCosine => "chain's cosine",
        }
        .into()
    }

    /// Whether less is better.
    pub fn at_most(self) -> bool {
        !matches!(
            self,
            Self::SameTop
                | Self::Score(_)
                | Self::Composite
                | Self::PrefillSpeed
                | Self::DecodeSpeed
                | Self::LayerCosine
                | Self::ChainCosine
        )
    }

    pub fn axis(self) -> Option<AxisName> {
        match self {
            Self::MeanKld
            | Self::P99Kld
            | Self::P999Kld
            | Self::FloorMultiple
            | Self::PplRatio
            | Self::SameTop => Some(AxisName::Kld),
            Self::DecodeKld => Some(AxisName::Trajectory),
            Self::Score(axis) => Some(axis),
            _ => None,
        }
    }

    pub fn is_speed(self) -> bool {
        matches!(self, Self::PrefillSpeed | Self::DecodeSpeed)
    }

    /// Such a figure can look perfect in a destroyed model.
    pub fn is_proxy(self) -> bool {
        matches!(
            self,
            Self::LayerError | Self::LayerCosine | Self::ChainError | Self::ChainCosine
        )
    }

    /// Whether it is a distance from the reference, which the reference itself is sure to meet.
    pub fn is_distance(self) -> bool {
        self.axis().is_some() || self == Self::Composite
    }

    /// For a percentile with too few tokens beyond it: about how many chunks would give enough.
    pub fn chunks_for_tail(self, candidate: &Candidate) -> Option<usize> {
        let tokens_for_each_beyond = match self {
            Self::P99Kld => 100,
            Self::P999Kld => 1000,
            _ => return None,
        };
        let kld = candidate.kld.ok()?;
        let needed = LEAST_TAIL_TOKENS * tokens_for_each_beyond;
        (kld.tokens < needed).then(|| (needed * kld.chunks).div_ceil(kld.tokens))
    }

    /// What fails the figure whatever its interval says.
    pub fn breakdown(self, candidate: &Candidate) -> Option<String> {
        match self {
            Self::Score(AxisName::Needle) | Self::Composite => {
                let mut trials = candidate
                    .needle
                    .ran()?
                    .cells
                    .iter()
                    .flat_map(|cell| &cell.trials);
                let broken = trials.find(|trial| trial.outcome == Retrieval::Error)?;
                Some(format!(
                    "a needle trial ended in an error: {}",
                    broken.answer
                ))
            }
            _ => None,
        }
    }

    /// One value with no sampling behind it.
    pub fn exact(self, candidate: &Candidate) -> Option<f64> {
        let ternary = candidate.ternary.as_ref();
        match self {
            Self::BitsPerWeight => candidate
                .effective
                .as_ref()
                .map(|effective| effective.bits_per_weight)
                .or(ternary.map(|ternary| ternary.bits_per_weight)),
            Self::LayerError => ternary?
                .layers
                .iter()
                .map(|fit| fit.closeness.relative_error)
                .reduce(f64::max),
            Self::LayerCosine => ternary?
                .layers
                .iter()
                .map(|fit| fit.closeness.cosine)
                .reduce(f64::min),
            Self::ChainError => Some(ternary?.chain.relative_error),
            Self::ChainCosine => Some(ternary?.chain.cosine),
            _ => None,
        }
    }

    pub fn evidence(self, candidate: &Candidate, floor: Option<&Candidate>) -> Option<Evidence> {
        let (kld, trajectory) = (candidate.kld.ok(), candidate.trajectory.ok());
        let on_chunks = |estimate, scale| {
            kld.map(|kld| Evidence {
                estimate,
                units: kld.chunks,
                unit: "chunks",
                chunks_per_unit: Some(1),
                error_rate: error_rate(kld.chunks, kld.chunks_planned),
                scale,
            })
        };
        let whole = |estimate, units, unit, scale| {
            Some(Evidence {
                estimate,
                units,
                unit,
                chunks_per_unit: None,
                error_rate: FINAL_ERROR,
                scale,
            })
        };
        match self {
            Self::MeanKld => on_chunks(kld?.mean, Scale::Logarithmic),
            Self::P99Kld => on_chunks(kld?.p99, Scale::Logarithmic),
            Self::P999Kld => on_chunks(kld?.p999, Scale::Logarithmic),
            Self::PplRatio => on_chunks(kld?.ppl_ratio, Scale::Logarithmic),
            Self::SameTop => on_chunks(kld?.same_top_pct, Scale::Linear),
            Self::Score(AxisName::Kld) => on_chunks(kld?.score, Scale::Linear),
            Self::FloorMultiple => Some(Evidence {
                units: crate::record::pairing::floor_chunks(kld?, floor?.kld.ok()?).len(),
                chunks_per_unit: Some(crate::spec::settings::CHUNKS_PER_FLOOR_CHUNK),
                ..on_chunks(kld?.floor_multiple?, Scale::Logarithmic)?
            }),
            Self::DecodeKld => whole(
                trajectory?.mean_kld?,
                trajectory?.per_prompt.len(),
                "prompts",
                Scale::Logarithmic,
            ),
            Self::Score(AxisName::Trajectory) => whole(
                trajectory?.score,
                trajectory?.per_prompt.len(),
                "prompts",
                Scale::Linear,
            ),
            Self::Score(AxisName::Needle) => whole(
                candidate.needle.ok()?.score?,
                candidate
                    .needle
                    .ok()?
                    .cells
                    .iter()
                    .map(|cell| cell.tally().2)
                    .sum(),
                "trials",
                Scale::Linear,
            ),
            Self::Score(AxisName::Perturbation) => {
                let perturbation = candidate.perturbation.ok()?;
                whole(
                    perturbation.score?,
                    perturbation
                        .pairs
                        .chunk_by(|a, b| a.prompt == b.prompt)
                        .count(),
                    "prompts",
                    Scale::Linear,
                )
            }
            Self::Composite => {
                let parts: Vec<Evidence> = AxisName::ALL
                    .iter()
                    .filter_map(|&axis| Self::Score(axis).evidence(candidate, floor))
                    .collect();
                let error_rate = parts
                    .iter()
                    .map(|part| part.error_rate)
                    .fold(FINAL_ERROR, f64::min);
                Some(Evidence {
                    estimate: candidate.composite?,
                    error_rate,
                    ..parts.into_iter().min_by_key(|part| part.units)?
                })
            }
            Self::PrefillSpeed | Self::DecodeSpeed => {
                let speed = candidate.speed.as_ref()?;
                whole(
                    if self == Self::PrefillSpeed {
                        speed.prefill_tokens_per_s
                    } else {
                        speed.decode_tokens_per_s
                    },
                    speed.runs,
                    "runs",
                    Scale::Logarithmic,
                )
            }
            _ => None,
        }
    }
}
