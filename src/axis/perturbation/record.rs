//! The axis's part of the record. Fields may be added, with a default, but never renamed.

use super::Change;
use crate::stats::Estimate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much more the candidate's answers move than the reference's when a prompt is slightly changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Perturbation {
    pub score: Option<Estimate>,
    pub reason: Option<String>,
    /// Changes that did not apply to their prompt.
    pub skipped: usize,
    pub pairs: Vec<PerturbedPair>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PerturbedPair {
    /// The prompt's place in its file, from 0.
    pub prompt: usize,
    pub id: String,
    pub change: Change,
    pub perturbed: String,
    pub reference_drift: f64,
    pub drift: f64,
}

/// How fast a pair's score falls with added drift, as in the Python REFRACT.
const DRIFT_PENALTY: f64 = 5.0;

impl Perturbation {
    pub fn pairs_with(&self, change: Change) -> impl Iterator<Item = &PerturbedPair> {
        self.pairs.iter().filter(move |pair| pair.change == change)
    }
}

impl PerturbedPair {
    /// How much further the candidate's answer moved than the reference's, if it did.
    pub fn excess_drift(&self) -> f64 {
        (self.drift - self.reference_drift).max(0.0)
    }

    pub fn score(&self) -> f64 {
        100.0 * (-DRIFT_PENALTY * self.excess_drift()).exp()
    }
}
