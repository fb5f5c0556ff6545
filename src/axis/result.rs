//! The state of one axis for one candidate, and what can be asked of all axes at once.

use super::{AxisName, Findings, Likeness, Protocol, Results};
use crate::stats::Estimate;
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
#[schemars(rename = "{T}Axis")]
pub enum AxisResult<T> {
    Ok(T),
    #[default]
    Skipped,
    /// It ran, but its score would mean nothing. Its `reason` says why.
    Uninformative(T),
    Failed {
        reason: String,
    },
}

impl<T> AxisResult<T> {
    /// Its findings, if they give a score.
    pub fn ok(&self) -> Option<&T> {
        match self {
            Self::Ok(findings) => Some(findings),
            _ => None,
        }
    }

    /// Its findings, even if they give no score.
    pub fn ran(&self) -> Option<&T> {
        match self {
            Self::Ok(findings) | Self::Uninformative(findings) => Some(findings),
            Self::Skipped | Self::Failed { .. } => None,
        }
    }
}

/// An [`AxisResult`] of any axis.
pub trait AnyResult {
    /// As [`AxisResult::ok`].
    fn scored(&self) -> Option<&dyn Findings>;
    fn scored_mut(&mut self) -> Option<&mut dyn Findings>;
    /// As [`AxisResult::ran`].
    fn findings(&self) -> Option<&dyn Findings>;
    fn fail(&mut self, reason: String);
    fn has_failed(&self) -> bool;
}

impl<T: Findings> AnyResult for AxisResult<T> {
    fn scored(&self) -> Option<&dyn Findings> {
        Some(self.ok()?)
    }

    fn scored_mut(&mut self) -> Option<&mut dyn Findings> {
        match self {
            Self::Ok(findings) => Some(findings),
            _ => None,
        }
    }

    fn findings(&self) -> Option<&dyn Findings> {
        Some(self.ran()?)
    }

    fn fail(&mut self, reason: String) {
        *self = Self::Failed { reason };
    }

    fn has_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

impl Results {
    /// The findings of each axis that ran.
    pub fn findings(&self) -> impl Iterator<Item = &dyn Findings> {
        AxisName::all().filter_map(|name| self.findings_of(name))
    }

    pub fn findings_of(&self, name: AxisName) -> Option<&dyn Findings> {
        name.axis().result(self).findings()
    }

    /// The findings of each axis that has a score.
    pub fn scored(&self) -> impl Iterator<Item = &dyn Findings> {
        AxisName::all().filter_map(|name| name.axis().result(self).scored())
    }

    fn change_scored(&mut self, mut change: impl FnMut(&mut dyn Findings)) {
        for name in AxisName::all() {
            if let Some(findings) = name.axis().result_mut(self).scored_mut() {
                change(findings);
            }
        }
    }

    /// Whether that axis ran, and was informative.
    pub fn has_figures_on(&self, name: AxisName) -> bool {
        name.axis().result(self).scored().is_some()
    }

    pub fn score(&self, name: AxisName) -> Option<Estimate> {
        name.axis().result(self).scored()?.score()
    }

    pub fn fail(&mut self, name: AxisName, reason: String) {
        name.axis().result_mut(self).fail(reason);
    }

    pub fn failed_axes(&self) -> impl Iterator<Item = AxisName> {
        AxisName::all().filter(|name| name.axis().result(self).has_failed())
    }

    /// Fills in the figures that are relative to the floor's.
    pub fn relate_to_floor(&mut self, floor: &Self) {
        self.change_scored(|findings| findings.relate_to_floor(floor));
    }

    /// Works every summary out again under `protocol`, with equal units counted once.
    pub fn restate(&mut self, protocol: Protocol) {
        self.change_scored(|findings| findings.restate(protocol));
    }

    /// Fails if any summary does not follow from the values of its units.
    pub fn audit(&self, floor: Option<&Self>, protocol: Protocol) -> Result<()> {
        for name in AxisName::all() {
            let result = name.axis().result(self);
            // Whatever its status says, a score that is there could be shown. So could all figures
            // of an axis that has none.
            let has_no_score = name.axis().declared().score.is_none();
            if let Some(findings) = result.findings()
                && (result.scored().is_some() || findings.score().is_some() || has_no_score)
            {
                findings.audit(floor, protocol)?;
            }
        }
        Ok(())
    }

    /// Whether logits were compared with the reference's, and nothing that was measured differed.
    pub fn has_the_references_logits(&self) -> bool {
        let found: Vec<Likeness> = self.findings().map(Findings::likeness).collect();
        found.contains(&Likeness::SameLogits) && !found.contains(&Likeness::Different)
    }

    /// Equal for two candidates that gave the very same results on every axis.
    pub fn fingerprint(&self) -> Vec<String> {
        self.findings().map(Findings::fingerprint).collect()
    }

    /// If these are the floor's results: a warning for each axis that is far above rounding.
    pub fn doubts_as_floor(&self) -> Vec<String> {
        self.findings()
            .filter_map(Findings::doubt_as_floor)
            .collect()
    }

    /// Reasons to doubt them, each with what to try.
    pub fn doubts(&self) -> Vec<String> {
        self.findings()
            .flat_map(|findings| findings.doubts(self))
            .collect()
    }
}
