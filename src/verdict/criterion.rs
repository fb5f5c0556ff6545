//! The figures that a limit can be set on: those that the axes declare, and a few of no axis.

use crate::axis::{
    AxisName, Bound, Evidence, LimitKind, Limitable, Terms, kld, perplexity, sampled,
};
use crate::backend::Speed;
use crate::record::Candidate;
use crate::stats::Estimate;
use crate::stats::sequential::{FINAL_ERROR, Scale};
use crate::weights::ternary::Ternary;

/// Scripts may find a check by its place, so these stay first and in this order.
const FIRST_IDS: [&str; 7] = [
    "kld",
    "p99_kld",
    "p999_kld",
    "decode_kld",
    "floor_multiple",
    "ppl_ratio",
    "same_top",
];

/// A figure that a limit can be set on.
#[derive(Clone, Copy)]
pub struct Criterion {
    pub terms: &'static Terms,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Axis(AxisName, &'static Limitable),
    Score(AxisName, &'static Limitable),
    Composite,
    Speed(fn(&Speed) -> Estimate),
    BitsPerWeight,
    /// How well ternary experts fit. Such a figure can look perfect in a destroyed model.
    Proxy(fn(&Ternary) -> Option<f64>),
}

const COMPOSITE: Criterion = Criterion {
    terms: &Terms {
        id: "score",
        flag: "min-score",
        help: "The composite score",
        name: "composite",
        bound: Bound::AtLeastOutOf100,
    },
    source: Source::Composite,
};

const SPEEDS: [Criterion; 2] = [
    Criterion {
        terms: &Terms {
            id: "prefill_speed",
            flag: "min-prefill-speed",
            help: "Measured prefill tokens a second",
            name: "prefill tokens/s",
            bound: Bound::AtLeast,
        },
        source: Source::Speed(|speed| speed.prefill_tokens_per_s),
    },
    Criterion {
        terms: &Terms {
            id: "decode_speed",
            flag: "min-decode-speed",
            help: "Measured decode tokens a second",
            name: "decode tokens/s",
            bound: Bound::AtLeast,
        },
        source: Source::Speed(|speed| speed.decode_tokens_per_s),
    },
];

const OF_WEIGHTS: [Criterion; 5] = [
    Criterion {
        terms: &Terms {
            id: "bits_per_weight",
            flag: "max-bits-per-weight",
            help: "Real bits per weight",
            name: "bits per weight",
            bound: Bound::AtMost,
        },
        source: Source::BitsPerWeight,
    },
    Criterion {
        terms: &Terms {
            id: "layer_error",
            flag: "max-layer-error",
            help: "Ternary experts: the worst layer's relative error",
            name: "worst layer's relative error",
            bound: Bound::AtMost,
        },
        source: Source::Proxy(|ternary| {
            let errors = ternary
                .layers
                .iter()
                .map(|fit| fit.closeness.relative_error);
            errors.reduce(f64::max)
        }),
    },
    Criterion {
        terms: &Terms {
            id: "layer_cosine",
            flag: "min-layer-cosine",
            help: "Ternary experts: the worst layer's cosine",
            name: "worst layer's cosine",
            bound: Bound::AtLeast,
        },
        source: Source::Proxy(|ternary| {
            let cosines = ternary.layers.iter().map(|fit| fit.closeness.cosine);
            cosines.reduce(f64::min)
        }),
    },
    Criterion {
        terms: &Terms {
            id: "chain_error",
            flag: "max-chain-error",
            help: "Ternary experts: the last hidden state's relative error",
            name: "chain's relative error",
            bound: Bound::AtMost,
        },
        source: Source::Proxy(|ternary| Some(ternary.chain.relative_error)),
    },
    Criterion {
        terms: &Terms {
            id: "chain_cosine",
            flag: "min-chain-cosine",
            help: "Ternary experts: the last hidden state's cosine",
            name: "chain's cosine",
            bound: Bound::AtLeast,
        },
        source: Source::Proxy(|ternary| Some(ternary.chain.cosine)),
    },
];

impl Criterion {
    pub const MEAN_KLD: Self = Self::of_axis(AxisName::Kld, &kld::MEAN_LIMIT);

    const fn of_axis(axis: AxisName, limitable: &'static Limitable) -> Self {
        Self {
            terms: &limitable.terms,
            source: Source::Axis(axis, limitable),
        }
    }

    /// The same figure from an axis that a server can run, if there is one.
    pub(super) fn on_servers(self) -> Self {
        let stand_ins = [
            Self::of_axis(AxisName::Sampled, &sampled::SAME_TOP_LIMIT),
            Self::of_axis(AxisName::Perplexity, &perplexity::PPL_RATIO_LIMIT),
        ];
        let mut others = stand_ins.into_iter();
        others
            .find(|other| other.terms.id == self.terms.id)
            .unwrap_or(self)
    }

    /// All that the axes declare, beside their scores.
    fn of_axes() -> Vec<Self> {
        let mut all = Vec::new();
        for name in AxisName::all() {
            let declared = name.axis().declared().limitable;
            all.extend(
                declared
                    .iter()
                    .map(|limitable| Self::of_axis(name, limitable)),
            );
        }
        all
    }

    /// `None` for an axis without a score.
    pub(super) fn score_of(axis: AxisName) -> Option<Self> {
        let limitable = axis.axis().declared().score.as_ref()?;
        Some(Self {
            terms: &limitable.terms,
            source: Source::Score(axis, limitable),
        })
    }

    /// In the order of a gate's flags and checks.
    pub fn all() -> Vec<Self> {
        let mut all = Self::of_axes();
        all.sort_by_key(|criterion| {
            let place = FIRST_IDS.iter().position(|id| *id == criterion.terms.id);
            place.unwrap_or(usize::MAX)
        });
        all.push(COMPOSITE);
        all.extend(AxisName::all().filter_map(Self::score_of));
        all.extend(SPEEDS);
        all.extend(OF_WEIGHTS);
        all
    }

    /// The means, scores and speeds: what a rerun should repeat.
    pub(super) fn headline() -> Vec<Self> {
        let mut headline = Self::of_axes();
        headline.retain(|criterion| criterion.is_of_kind(LimitKind::Mean));
        headline.extend(AxisName::all().filter_map(Self::score_of));
        headline.push(COMPOSITE);
        headline.extend(SPEEDS);
        headline
    }

    /// The axis that must run for it.
    pub(super) fn axis(self) -> Option<AxisName> {
        match self.source {
            Source::Axis(axis, _) | Source::Score(axis, _) => Some(axis),
            _ => None,
        }
    }

    fn is_of_kind(self, kind: LimitKind) -> bool {
        matches!(self.source, Source::Axis(_, limitable) if limitable.kind == kind)
    }

    pub fn is_over_floor(self) -> bool {
        self.is_of_kind(LimitKind::OverFloor)
    }

    pub(super) fn is_composite(self) -> bool {
        matches!(self.source, Source::Composite)
    }

    pub fn is_speed(self) -> bool {
        matches!(self.source, Source::Speed(_))
    }

    pub fn is_proxy(self) -> bool {
        matches!(self.source, Source::Proxy(_))
    }

    /// Whether it is a distance from the reference, which the reference itself is sure to meet.
    pub(super) fn is_distance(self) -> bool {
        self.axis().is_some() || self.is_composite()
    }

    /// Whether less is better.
    pub(super) fn at_most(self) -> bool {
        matches!(self.terms.bound, Bound::AtMost | Bound::AtMostOutOf100)
    }

    /// What fails it, whatever its interval says.
    pub(super) fn defect(self, candidate: &Candidate) -> Option<String> {
        match self.source {
            Source::Score(axis, _) => candidate.results.findings_of(axis)?.defect(),
            Source::Composite => candidate
                .results
                .findings()
                .find_map(|findings| findings.defect()),
            _ => None,
        }
    }

    /// Its value, if it is one with no sampling behind it.
    pub(super) fn exact(self, candidate: &Candidate) -> Option<f64> {
        match (self.source, &candidate.effective) {
            (Source::BitsPerWeight, Some(effective)) => Some(effective.bits_per_weight),
            (Source::BitsPerWeight, None) => Some(candidate.ternary.as_ref()?.bits_per_weight),
            (Source::Proxy(read), _) => read(candidate.ternary.as_ref()?),
            _ => None,
        }
    }

    /// Its estimate, or one for each task, if it is a figure that was sampled.
    pub(super) fn evidence(
        self,
        candidate: &Candidate,
        floor: Option<&Candidate>,
    ) -> Vec<Evidence> {
        match self.source {
            Source::Axis(_, limitable) | Source::Score(_, limitable) => {
                (limitable.evidence)(&candidate.results, floor.map(|floor| &floor.results))
            }
            Source::Composite => Vec::from_iter(evidence_of_composite(candidate)),
            Source::Speed(read) => {
                let of_runs = |speed: &Speed| {
                    Evidence::of_all(read(speed), speed.runs, "runs", Scale::Logarithmic)
                };
                candidate.speed.iter().map(of_runs).collect()
            }
            Source::BitsPerWeight | Source::Proxy(_) => Vec::new(),
        }
    }

    /// Its value; of several tasks', the worst.
    pub(super) fn sampled_value(self, candidate: &Candidate) -> Option<f64> {
        let values = self
            .evidence(candidate, None)
            .into_iter()
            .map(|evidence| evidence.estimate.value);
        values.reduce(if self.at_most() { f64::max } else { f64::min })
    }
}

/// It is as sure as its axis with the fewest units, at the strictest of their error rates.
fn evidence_of_composite(candidate: &Candidate) -> Option<Evidence> {
    let scores = AxisName::all().filter_map(Criterion::score_of);
    let parts: Vec<Evidence> = scores
        .flat_map(|score| score.evidence(candidate, None))
        .collect();
    let error_rate = parts
        .iter()
        .map(|part| part.error_rate)
        .fold(FINAL_ERROR, f64::min);
    let is_glance = parts.iter().any(|part| part.is_glance);
    let weakest = parts.into_iter().min_by_key(|part| part.units)?;
    Some(Evidence {
        estimate: candidate.composite?,
        error_rate,
        is_glance,
        ..weakest
    })
}
