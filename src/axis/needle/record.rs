//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Retrieval of one fact from a long context.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Needle {
    pub score: Option<Estimate>,
    pub reason: Option<String>,
    pub accuracy_pct: Estimate,
    pub reference_accuracy_pct: Estimate,
    /// Of the right answer, in nats.
    pub log_prob: Option<Estimate>,
    pub reference_log_prob: Option<Estimate>,
    /// The candidate's less the reference's, trial by trial.
    pub log_prob_change: Option<Estimate>,
    pub cells: Vec<NeedleCell>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeedleCell {
    pub length: usize,
    pub depth_pct: f64,
    pub trials: Vec<NeedleTrial>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeedleTrial {
    pub code: String,
    /// What the candidate wrote, or its error.
    pub answer: String,
    pub outcome: Retrieval,
    pub reference_outcome: Retrieval,
    pub log_prob: Option<f64>,
    pub reference_log_prob: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Retrieval {
    Hit,
    Miss,
    CutOff,
    Error,
    ReferenceAlsoMissed,
}

impl Retrieval {
    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::CutOff => "cut off",
            Self::Error => "error",
            Self::ReferenceAlsoMissed => "reference also missed",
        }
    }
}

impl NeedleTrial {
    /// Whether neither side ended in an error.
    pub(super) fn is_sound(&self) -> bool {
        self.outcome != Retrieval::Error && self.reference_outcome != Retrieval::Error
    }
}

impl NeedleCell {
    pub fn tally(&self) -> Tally {
        Tally::of(&self.trials)
    }
}

/// Counts over the trials that neither side ended in an error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub hits: usize,
    pub reference_hits: usize,
    pub trials: usize,
}

impl Tally {
    pub(super) fn of<'a>(trials: impl IntoIterator<Item = &'a NeedleTrial>) -> Self {
        let mut tally = Self::default();
        for trial in trials.into_iter().filter(|trial| trial.is_sound()) {
            tally.hits += usize::from(trial.outcome == Retrieval::Hit);
            tally.reference_hits += usize::from(trial.reference_outcome == Retrieval::Hit);
            tally.trials += 1;
        }
        tally
    }

    /// The share of the trials by which the candidate is behind the reference.
    pub fn lost_share(self) -> f64 {
        self.reference_hits.saturating_sub(self.hits) as f64 / self.trials as f64
    }
}
