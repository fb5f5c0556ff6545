//! What can be asked of a candidate's answers to changed prompts.

use super::{Perturbation, summary};
use crate::axis::protocol::keep_firsts;
use crate::axis::{Findings, Likeness, Protocol, Results, Tolerance, agree};
use crate::disk::digest;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use anyhow::Result;

impl Findings for Perturbation {
    fn score(&self) -> Option<Estimate> {
        self.score
    }

    fn resampled_score(&self, protocol: Protocol) -> Option<Replicated> {
        Some(summary::resampled_score(&self.pairs, protocol))
    }

    fn audit(&self, _: Option<&Results>, protocol: Protocol) -> Result<()> {
        let score = summary::score(&self.pairs, protocol);
        agree(
            "perturbation.score",
            self.score,
            score,
            Tolerance::RESAMPLED,
        )
    }

    fn restate(&mut self, protocol: Protocol) {
        keep_firsts(&mut self.pairs, |pair| &pair.perturbed);
        self.score = Some(summary::score(&self.pairs, protocol));
    }

    fn likeness(&self) -> Likeness {
        let drifts_alike = self
            .pairs
            .iter()
            .all(|pair| pair.drift == pair.reference_drift);
        if drifts_alike {
            Likeness::SameOutput
        } else {
            Likeness::Different
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(self)
    }

    fn doubts(&self, _: &Results) -> Vec<String> {
        let doubt = |reason| format!("the perturbation axis has no score: {reason}");
        self.reason.iter().map(doubt).collect()
    }
}
