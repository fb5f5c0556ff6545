//! What can be asked of a candidate's sampled answers.

use super::summary::PromptFigures;
use super::{Sampled, sections};
use crate::axis::{DetailTable, Findings, Likeness, Protocol, Results, Tolerance, agree, floor};
use crate::disk::digest;
use crate::stats::interval::Mean;
use anyhow::Result;
use std::collections::HashMap;

impl Findings for Sampled {
    fn audit(&self, _: Option<&Results>, _: Protocol) -> Result<()> {
        let expected = PromptFigures::of(&self.per_prompt);
        let figures = [
            ("reverse_kld", self.reverse_kld, expected.reverse_kld),
            (
                "reverse_kld_lower_bound",
                self.reverse_kld_lower_bound,
                expected.lower_bound,
            ),
            (
                "reverse_kld_on_same_prompt",
                self.reverse_kld_on_same_prompt,
                expected.on_same_prompt,
            ),
            ("same_top_pct", self.same_top_pct, expected.same_top_pct),
            (
                "greedy_match_pct",
                self.greedy_match_pct,
                expected.greedy_match_pct,
            ),
        ];
        for (name, stored, expected) in figures {
            agree(
                &format!("sampled.{name}"),
                stored,
                expected,
                Tolerance::EXACT,
            )?;
        }
        Ok(())
    }

    /// Rounding alone sets the two sides apart here, so it never counts against equal logits.
    fn likeness(&self) -> Likeness {
        Likeness::SameOutput
    }

    fn fingerprint(&self) -> String {
        digest::of_value(&self.per_prompt)
    }

    fn doubts(&self, _: &Results) -> Vec<String> {
        self.flaws.iter().map(|flaw| flaw.text.clone()).collect()
    }

    fn doubt_as_floor(&self) -> Option<String> {
        floor::doubt("reverse KLD", self.reverse_kld?.value)
    }

    fn caveat(&self) -> Option<String> {
        let texts = Vec::from_iter(self.flaws.iter().map(|flaw| flaw.text.as_str()));
        (!texts.is_empty()).then(|| texts.join("; "))
    }

    fn detail_tables(&self) -> Vec<DetailTable> {
        vec![sections::table_of_worst_tokens(self)]
    }
}

impl Sampled {
    /// The mean of `ours - factor x theirs` in reverse KLD, over the prompts on which both have one.
    pub fn difference(&self, theirs: &Self, factor: f64) -> Option<Mean> {
        let mut by_hash = HashMap::new();
        for prompt in &theirs.per_prompt {
            by_hash.extend(prompt.reverse_kld.map(|total| (&prompt.tokens_hash, total)));
        }
        let mut differences = Vec::new();
        for prompt in &self.per_prompt {
            if let (Some(new), Some(old)) = (prompt.reverse_kld, by_hash.get(&prompt.tokens_hash)) {
                let difference = new.sum / new.tokens as f64 - factor * old.sum / old.tokens as f64;
                differences.push((difference, new.tokens.min(old.tokens) as f64));
            }
        }
        (!differences.is_empty()).then(|| Mean::weighted(differences))
    }
}
