//! One variant's part of a record.

use crate::axis::kld::Kld;
use crate::axis::sampled::Sampled;
use crate::axis::task::{Paired, Tasks};
use crate::axis::{AxisName, Figure, Findings, Named, Protocol, Results};
use crate::backend::{Effective, PagerCounts, Server, Speed};
use crate::spec::{RecordedSpec, Variant};
use crate::stats::Estimate;
use crate::weights::ternary::Ternary;
use crate::wording::without_home;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// One variant against the reference.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    /// The canonical spec, without `name` and `group`.
    pub label: RecordedSpec,
    pub name: String,
    pub group: Option<String>,
    pub status: Status,
    pub reason: Option<String>,
    /// The end of a failed worker's log.
    pub log: Option<String>,
    pub effective: Option<Effective>,
    /// In place of `effective`, for a candidate with `url=`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Server>,
    pub speed: Option<Speed>,
    #[serde(flatten)]
    pub results: Results,
    pub composite: Option<Estimate>,
    pub band: Option<Band>,
    /// What the pager did, over all axes.
    pub pager: Option<PagerCounts>,
    /// How ternary experts were made, and how well they fit.
    pub ternary: Option<Ternary>,
}

/// Whether a variant ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Ok,
    Unsupported,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The Python REFRACT's word for a range of scores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Band {
    Excellent,
    Pass,
    Degraded,
    Fail,
}

impl Band {
    pub fn of(score: f64) -> Self {
        match score {
            90.0.. => Self::Excellent,
            80.0.. => Self::Pass,
            60.0.. => Self::Degraded,
            _ => Self::Fail,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Candidate {
    /// With nothing wrong, and nothing known.
    pub fn unmeasured(variant: &Variant) -> Self {
        Self {
            label: RecordedSpec::of(&variant.unlabelled()),
            name: without_home(&variant.title()),
            group: variant.label.group.clone(),
            status: Status::Ok,
            reason: None,
            log: None,
            effective: None,
            server: None,
            speed: None,
            results: Results::default(),
            composite: None,
            band: None,
            pager: None,
            ternary: None,
        }
    }

    /// Says why it did not run, or not to the end.
    pub fn mark(&mut self, status: Status, reason: String) {
        self.status = status;
        self.reason = Some(reason);
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    pub fn reason_or_nothing(&self) -> &str {
        self.reason.as_deref().unwrap_or("")
    }

    /// The axes that a failed cell finished are shown, but it is never ranked or judged by them.
    pub fn sound_results(&self) -> Option<&Results> {
        self.is_ok().then_some(&self.results)
    }

    /// Whether it failed, and yet finished some axis.
    pub fn is_partial(&self) -> bool {
        !self.is_ok() && self.results.findings().next().is_some()
    }

    /// For showing, even if another axis failed.
    pub fn figure(&self, figure: &Figure) -> Option<Estimate> {
        (figure.read)(&self.results)
    }

    /// For showing, even if another axis failed.
    pub fn score(&self, axis: AxisName) -> Option<Estimate> {
        self.results.score(axis)
    }

    /// If this is the floor: whether its KLD on the corpus is too high to be rounding.
    pub fn is_doubtful_kld_floor(&self) -> bool {
        self.kld().and_then(Findings::doubt_as_floor).is_some()
    }

    /// Of a cell that did not fail.
    pub fn kld(&self) -> Option<&Kld> {
        self.sound_results()?.kld.ok()
    }

    /// Of a cell that did not fail.
    pub fn mean_kld(&self) -> Option<Estimate> {
        Some(self.kld()?.mean)
    }

    pub fn named_results(&self) -> Named<'_> {
        Named {
            name: &self.name,
            label: self.label.as_str(),
            results: &self.results,
        }
    }

    /// Whether it has anything to show. `pick` leaves sound cells unmeasured.
    pub fn has_result(&self) -> bool {
        let has_findings = self.results.findings().next().is_some();
        self.is_ok() && (has_findings || self.speed.is_some())
    }

    /// Of a cell that did not fail, informative or not.
    pub fn tasks(&self) -> Option<&Tasks> {
        self.sound_results()?.task.ran()
    }

    /// Over the informative tasks of a cell that did not fail.
    pub fn paired_answers(&self) -> Option<Paired> {
        self.sound_results()?.task.ok()?.pooled()
    }

    /// Of a cell that did not fail.
    pub fn sampled(&self) -> Option<&Sampled> {
        self.sound_results()?.sampled.ok()
    }

    pub fn reverse_kld(&self) -> Option<Estimate> {
        self.sampled()?.reverse_kld
    }

    /// For ordering: KLD either way, else the points that the composite lacks, else flipped answers.
    pub fn loss(&self) -> f64 {
        match (self.mean_kld().or(self.reverse_kld()), self.composite) {
            (Some(kld), _) => kld.value,
            (None, Some(composite)) => 100.0 - composite.value,
            (None, None) => self
                .paired_answers()
                .map_or(f64::MAX, |paired| paired.flips_pct.value),
        }
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.effective.as_ref()?.memory_bytes
    }

    /// In tokens a second.
    pub fn prefill_speed(&self) -> Option<Estimate> {
        Some(self.speed.as_ref()?.prefill_tokens_per_s)
    }

    /// In tokens a second.
    pub fn decode_speed(&self) -> Option<Estimate> {
        Some(self.speed.as_ref()?.decode_tokens_per_s)
    }

    pub(super) fn expected_composite(&self, protocol: Protocol) -> Option<Estimate> {
        self.sound_results()?.composite(protocol)
    }

    /// Works the composite and its band out from the axes.
    pub fn add_composite(&mut self, protocol: Protocol) {
        self.composite = self.expected_composite(protocol);
        self.band = self.composite.map(|composite| Band::of(composite.value));
    }

    /// As `protocol` sums it up, with equal units counted once. `floor` must be restated already.
    pub fn restated(&self, floor: Option<&Self>, protocol: Protocol) -> Self {
        let mut restated = self.clone();
        restated.results.restate(protocol);
        if let Some(floor) = floor {
            restated.results.relate_to_floor(&floor.results);
        }
        restated.add_composite(protocol);
        restated
    }
}
