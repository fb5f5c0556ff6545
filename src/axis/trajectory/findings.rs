//! What can be asked of a candidate's trajectory.

use super::{PromptValues, Trajectory, sections, summary};
use crate::axis::protocol::keep_firsts;
use crate::axis::{
    AnswerPairs, DetailTable, Findings, Likeness, Protocol, Results, Tolerance, agree, floor,
};
use crate::disk::digest;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use crate::stats::interval::multiple;
use crate::wording::significant;
use anyhow::{Result, ensure};

/// Healthy kernels keep decode-path KLD within a few times corpus KLD, and as steady over steps.
const SUSPICIOUS_FACTOR: f64 = 10.0;
/// Below this, KLD is rounding noise, whose ratios mean nothing.
const NOISE_KLD: f64 = 1e-4;
/// A jump must last this many steps, so that one bad token is none.
const LASTING_STEPS: usize = 8;
/// A jump is measured against this many steps before it.
const EARLIER_STEPS: usize = 64;

impl Findings for Trajectory {
    fn score(&self) -> Option<Estimate> {
        Some(self.score)
    }

    fn resampled_score(&self, protocol: Protocol) -> Option<Replicated> {
        Some(summary::resampled_score(&self.per_prompt, protocol))
    }

    fn audit(&self, _: Option<&Results>, protocol: Protocol) -> Result<()> {
        for prompt in &self.per_prompt {
            ensure!(
                prompt.agreeing_steps <= prompt.reference_steps,
                "`agreeing_steps` is impossible"
            );
        }
        let score = summary::score(&self.per_prompt, protocol);
        agree("trajectory.score", self.score, score, Tolerance::RESAMPLED)?;
        let mean_kld = summary::decode_kld(&self.per_prompt);
        agree(
            "trajectory.mean_kld",
            self.mean_kld,
            mean_kld,
            Tolerance::EXACT,
        )
    }

    fn restate(&mut self, protocol: Protocol) {
        keep_firsts(&mut self.per_prompt, |prompt| &prompt.tokens_hash);
        self.score = summary::score(&self.per_prompt, protocol);
        self.mean_kld = summary::decode_kld(&self.per_prompt);
    }

    fn counted_units(&self) -> usize {
        self.per_prompt.len()
    }

    fn relate_to_floor(&mut self, floor: &Results) {
        if let Some(floor) = floor.trajectory.ok() {
            self.floor_multiple = floor_multiple(self, floor);
        }
    }

    fn likeness(&self) -> Likeness {
        match self.mean_kld {
            _ if self.score.value != 100.0 => Likeness::Different,
            None => Likeness::SameOutput,
            Some(kld) if kld.value == 0.0 => Likeness::SameLogits,
            Some(_) => Likeness::Different,
        }
    }

    fn fingerprint(&self) -> String {
        digest::of_value(&self.per_prompt)
    }

    fn doubts(&self, all: &Results) -> Vec<String> {
        let mut doubts = Vec::new();
        if let (Some(decode), Some(corpus)) = (self.mean_kld, all.kld.ok())
            && decode.low() > SUSPICIOUS_FACTOR * corpus.mean.high().max(NOISE_KLD)
        {
            doubts.push(format!(
                "decode-path KLD ({}) is far above corpus KLD ({}), as when a kernel is wrong only \
                 for single tokens; compare with fa=off or on the CPU",
                significant(decode.value, 3),
                significant(corpus.mean.value, 3)
            ));
        }
        if let Some(step) = self.kld_by_step.as_deref().and_then(lasting_jump) {
            doubts.push(format!(
                "decode-path KLD jumps more than tenfold near step {step} and stays there, as when \
                 a kernel goes wrong past some cache size; compare with fa=off or on the CPU"
            ));
        }
        doubts
    }

    fn doubt_as_floor(&self) -> Option<String> {
        floor::doubt("decode-path KLD", self.mean_kld?.value)
    }

    fn remark(&self) -> Option<String> {
        let phrases = self.degeneration.as_ref()?.in_words();
        (!phrases.is_empty()).then(|| {
            format!(
                "Of the free answers to the prompts, {}.",
                phrases.join("; ")
            )
        })
    }

    fn answer_pairs(&self) -> Vec<AnswerPairs> {
        vec![sections::diverged_answers(self)]
    }

    fn detail_tables(&self) -> Vec<DetailTable> {
        vec![sections::table_of_divergences(self)]
    }
}

fn floor_multiple(trajectory: &Trajectory, floor: &Trajectory) -> Option<Estimate> {
    let total_kld = |prompt: &PromptValues| Some(prompt.mean_kld? * prompt.reference_steps as f64);
    let mut totals = Vec::new();
    for (ours, floor) in trajectory.per_prompt.iter().zip(&floor.per_prompt) {
        totals.push((total_kld(ours)?, total_kld(floor)?));
    }
    multiple(totals)
}

/// The step from which KLD stays far above the median of what came before.
fn lasting_jump(klds: &[f64]) -> Option<usize> {
    let last_start = klds.len().checked_sub(LASTING_STEPS)?;
    (LASTING_STEPS..=last_start).find(|&step| {
        let usual = lower_median(&klds[step.saturating_sub(EARLIER_STEPS)..step]);
        let suspicious = SUSPICIOUS_FACTOR * usual.max(NOISE_KLD);
        klds[step..step + LASTING_STEPS]
            .iter()
            .all(|&kld| kld > suspicious)
    })
}

fn lower_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_jump_is_found_and_one_bad_step_is_not() {
        let mut klds = [0.01; 64];
        klds[40] = 5.0;
        assert_eq!(lasting_jump(&klds), None);
        klds[40..].fill(0.5);
        assert_eq!(lasting_jump(&klds), Some(40));
    }
}
