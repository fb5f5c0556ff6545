//! What a run's record warns of: its planning, each side, and reasons to doubt its figures.

use super::Run;
use super::failures::Loss;
use super::results::REFERENCE_FAILED;
use crate::axis::{Results, Role};
use crate::record::Candidate;
use crate::spec::Variant;
use crate::wording::without_home;
use anyhow::Result;
use std::collections::{HashMap, HashSet};

/// A warning that more sides share lists only the first few.
const MOST_NAMES: usize = 4;

/// A warning about one side.
pub(super) struct SideWarning {
    name: String,
    text: String,
}

impl SideWarning {
    pub(super) fn all(name: &str, texts: Vec<String>) -> impl Iterator<Item = Self> {
        texts.into_iter().map(move |text| Self {
            name: name.into(),
            text,
        })
    }
}

impl Run {
    /// All of them, as they may be published.
    pub(super) fn warnings_for_record(
        &self,
        side_warnings: &[SideWarning],
        floor: Option<&Candidate>,
        candidates: &[Candidate],
    ) -> Result<Vec<String>> {
        let mut warnings = self.request.warnings.clone();
        warnings.extend(each_once(side_warnings));
        if self.failures.of(Role::Reference, Loss::Side).is_none() {
            warnings.extend(self.warnings_of_failures(floor));
            if let Some(floor) = floor {
                warnings.extend(floor.results.doubts_as_floor());
            }
            warnings.extend(self.doubts_about_reference(candidates)?);
            warnings.extend(self.doubts_about_equal_figures(candidates));
        }
        Ok(fit_to_publish(&warnings))
    }

    /// Of the failures that no candidate's own reason tells.
    fn warnings_of_failures(&self, floor: Option<&Candidate>) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(failure) = self.failures.of(Role::Reference, Loss::Speed) {
            let reason = &failure.reason;
            warnings.push(format!("the reference could not be timed: {reason}"));
        }
        if let Some(reason) = floor.and_then(|floor| floor.reason.as_ref())
            && !reason.starts_with(REFERENCE_FAILED)
        {
            warnings.push(format!("the floor could not be measured: {reason}"));
        }
        warnings
    }

    fn doubts_about_reference(&self, candidates: &[Candidate]) -> Result<Vec<String>> {
        let results: Vec<&Results> = candidates
            .iter()
            .map(|candidate| &candidate.results)
            .collect();
        let mut doubts = Vec::new();
        for name in self.axes_of(Role::Reference, self.coverage_of(Role::Reference)) {
            if self.failures.rule_out(Role::Reference, Loss::Axis(name)) {
                continue;
            }
            let found = self.with_measured(Role::Reference, |measured| {
                name.axis().doubts_about_reference(measured, &results)
            });
            doubts.extend(found?);
        }
        Ok(doubts)
    }

    /// Different settings that give the very same figures had no effect.
    fn doubts_about_equal_figures(&self, candidates: &[Candidate]) -> Vec<String> {
        let mut doubts = Vec::new();
        if self.request.reference_file.is_some() {
            return doubts;
        }
        let mut first_with_figures = HashMap::new();
        for (cell, candidate) in self.plan.cells.iter().zip(candidates) {
            // Without log-probabilities, equal figures are no surprise.
            let has_equal_tasks =
                candidate.tasks().is_some() && candidate.results.has_the_references_logits();
            if candidate.kld().is_none() && !has_equal_tasks {
                continue;
            }
            let (other_variant, other_name) = if candidate.results.has_the_references_logits() {
                (&self.request.reference, "the reference")
            } else {
                // A setting can act in decoding alone, so every axis that ran must agree.
                let first = first_with_figures.entry(candidate.results.fingerprint());
                *first.or_insert((&cell.variant, candidate.name.as_str()))
            };
            if meant_to_matter(other_variant) != meant_to_matter(&cell.variant) {
                doubts.push(format!(
                    "{} gives exactly the figures of {other_name}, so what sets them apart had no \
                     effect on what was measured",
                    candidate.name
                ));
            }
        }
        doubts
    }
}

/// A variant without the keys that are meant to change no figure.
fn meant_to_matter(variant: &Variant) -> Variant {
    let mut essence = variant.unlabelled();
    essence.placement.ram = None;
    essence
}

/// Each warning once, after the names of the sides that it concerns.
fn each_once(warnings: &[SideWarning]) -> Vec<String> {
    let mut names_by_text = HashMap::<&str, Vec<&str>>::new();
    for SideWarning { name, text } in warnings {
        names_by_text.entry(text).or_default().push(name);
    }
    let mut merged = Vec::new();
    for SideWarning { text, .. } in warnings {
        if let Some(names) = names_by_text.remove(text.as_str()) {
            merged.push(format!("{}: {text}", listed(&names)));
        }
    }
    merged
}

fn listed(names: &[&str]) -> String {
    if names.len() <= MOST_NAMES {
        return names.join(", ");
    }
    let (shown, rest) = names.split_at(MOST_NAMES - 1);
    format!("{} and {} more", shown.join(", "), rest.len())
}

/// Without repeats, and without the home folder.
fn fit_to_publish(warnings: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    let published = warnings.iter().map(|warning| without_home(warning));
    published
        .filter(|warning| seen.insert(warning.clone()))
        .collect()
}
