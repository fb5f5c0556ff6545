//! What can be asked of a candidate's needle trials.

use super::record::{NeedleTrial, Retrieval};
use super::{Needle, sections, summary};
use crate::axis::protocol::keep_firsts;
use crate::axis::{DetailTable, Findings, Likeness, Protocol, Results, Tolerance, agree};
use crate::disk::digest;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use anyhow::{Result, ensure};

impl Needle {
    fn trials(&self) -> impl Iterator<Item = &NeedleTrial> {
        self.cells.iter().flat_map(|cell| &cell.trials)
    }
}

impl Findings for Needle {
    fn score(&self) -> Option<Estimate> {
        self.score
    }

    fn resampled_score(&self, protocol: Protocol) -> Option<Replicated> {
        Some(summary::resampled_score(&self.cells, protocol))
    }

    fn audit(&self, _: Option<&Results>, protocol: Protocol) -> Result<()> {
        ensure!(
            summary::sound_trials(&self.cells) > 0,
            "`needle` has no trials"
        );
        let score = summary::score(&self.cells, protocol);
        agree("needle.score", self.score, score, Tolerance::EXACT)
    }

    fn restate(&mut self, protocol: Protocol) {
        for cell in &mut self.cells {
            keep_firsts(&mut cell.trials, |trial| &trial.code);
        }
        self.score = Some(summary::score(&self.cells, protocol));
    }

    fn counted_units(&self) -> usize {
        self.trials().count()
    }

    fn likeness(&self) -> Likeness {
        match self.log_prob_change {
            Some(change) if change.value != 0.0 => Likeness::Different,
            _ => Likeness::SameOutput,
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(self)
    }

    fn doubts(&self, _: &Results) -> Vec<String> {
        let mut doubts = Vec::new();
        let errors = self.trials().filter(|trial| !trial.is_sound()).count();
        if errors > 0 {
            doubts.push(format!(
                "{errors} needle trials ended in an error and count for neither side; \
                 the record has each one"
            ));
        }
        if let Some(reason) = &self.reason {
            doubts.push(format!("the needle axis has no score: {reason}"));
        }
        doubts
    }

    fn defect(&self) -> Option<String> {
        let broken = self
            .trials()
            .find(|trial| trial.outcome == Retrieval::Error)?;
        Some(format!(
            "a needle trial ended in an error: {}",
            broken.answer
        ))
    }

    fn remark(&self) -> Option<String> {
        Some(sections::remark(self))
    }

    fn detail_tables(&self) -> Vec<DetailTable> {
        vec![sections::table_of_trials(self)]
    }
}
