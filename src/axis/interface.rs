//! What every axis provides.

use super::preparation::Preparation;
use super::result::AnyResult;
use super::{
    AnswerPairs, Choices, Coverage, Declared, DetailTable, Experiment, Inputs, Lineup, Material,
    Measured, Named, NamedFrame, Portion, Protocol, Results, Scope, Settings, Side, Step,
};
use crate::backend::Capabilities;
use crate::document::Block;
use crate::document::plot::Plot;
use crate::stats::Estimate;
use crate::stats::bootstrap::Replicated;
use anyhow::Result;

/// One axis, from its flags to its plots. The methods stand in the order in which a run calls them.
pub trait Axis {
    /// Of the flags that were typed, those that name its inputs.
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str>;

    /// Warnings about flags of its own that are probably not meant as they were typed.
    fn doubts_about_flags(&self, _choices: &Choices) -> Vec<String> {
        Vec::new()
    }

    /// A flag of its own that was typed, and that gives `ours` where a reference file has `fixed`.
    fn clashing_flag(
        &self,
        _choices: &Choices,
        _ours: &Settings,
        _fixed: &Settings,
    ) -> Option<&'static str> {
        None
    }

    /// Whether any of its texts goes through the chat template.
    fn uses_template(&self, _inputs: &Inputs, settings: &Settings) -> bool {
        !settings.raw
    }

    /// Tokenizes its inputs into its part of the material.
    fn prepare(&self, preparation: &mut Preparation) -> Result<()>;

    /// Whether a reference file can stand in for the reference's part in it.
    fn can_be_saved(&self) -> bool {
        true
    }

    /// In place of [`Self::prepare`]: takes its part from the material of the reference file
    /// called `file`. Returns warnings.
    fn adopt(
        &self,
        _saved: &Material,
        _material: &mut Material,
        _settings: &Settings,
        _file: &str,
    ) -> Vec<String> {
        Vec::new()
    }

    /// Divides its material into portions. Another axis may give some of the same.
    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion>;

    /// Why a side with these capabilities cannot run it, if it cannot.
    fn obstacle(&self, _side: Capabilities, _material: &Material) -> Option<&'static str> {
        None
    }

    /// Whether a side that is measured this far has any result on it.
    fn is_covered(&self, coverage: Coverage) -> bool {
        coverage.other_axes
    }

    /// What one side has to measure.
    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step>;

    /// Turns what those steps gave into its part of the results.
    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()>;

    /// Reasons to doubt the reference, whose own measurements are `measured`.
    fn doubts_about_reference(
        &self,
        _measured: &Measured,
        _candidates: &[&Results],
    ) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Its part of the results.
    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult;

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult;

    /// Its figures, which gates, frames and tables go through.
    fn declared(&self) -> &'static Declared;

    /// What a gate says of it when it has no limit, if there is better advice than one on its
    /// score.
    fn unjudged_advice(&self, _candidates: &[&Results]) -> Option<&'static str> {
        None
    }

    /// What a summary shows of it beside its declared rows and columns, for all candidates.
    fn summary(&self, _lineup: &Lineup) -> Vec<Block> {
        Vec::new()
    }

    /// What its figures rest on, as part of a sentence.
    fn scope(&self, _scope: &Scope) -> Option<String> {
        None
    }

    fn plots(&self, _lineup: &Lineup) -> Vec<Plot> {
        Vec::new()
    }

    /// Its frames with a row for each unit of each side.
    fn frames(&self, _sides: &[Named]) -> Result<Vec<NamedFrame>> {
        Ok(Vec::new())
    }
}

/// What one axis found for one candidate: its part of the record.
pub trait Findings {
    /// From 0 to 100, if the axis declares one.
    fn score(&self) -> Option<Estimate> {
        None
    }

    /// The score on each resampling of its units, for the composite.
    fn resampled_score(&self, _protocol: Protocol) -> Option<Replicated> {
        None
    }

    /// Fails if a summary figure does not follow from the values of the units.
    fn audit(&self, floor: Option<&Results>, protocol: Protocol) -> Result<()>;

    /// Works the summary out again, with equal units counted once. Protocol 1 did not do that, so
    /// only its axes need this.
    fn restate(&mut self, _protocol: Protocol) {}

    /// The units that a verdict should warn of, if restating drops some.
    fn counted_units(&self) -> usize {
        0
    }

    /// Fills in the figures that are relative to the floor's.
    fn relate_to_floor(&mut self, _floor: &Results) {}

    fn likeness(&self) -> Likeness;

    /// Equal for two candidates that gave the very same results.
    fn fingerprint(&self) -> String;

    /// Reasons to doubt it, each with what to try. `all` has the same candidate's other axes.
    fn doubts(&self, _all: &Results) -> Vec<String> {
        Vec::new()
    }

    /// If these are the floor's findings: a warning that they are far above rounding.
    fn doubt_as_floor(&self) -> Option<String> {
        None
    }

    /// What fails a limit on its score, whatever the interval says.
    fn defect(&self) -> Option<String> {
        None
    }

    /// What a limit on any of its figures that does not pass must be read with.
    fn caveat(&self) -> Option<String> {
        None
    }

    /// A sentence for the summary of a single candidate.
    fn remark(&self) -> Option<String> {
        None
    }

    fn detail_tables(&self) -> Vec<DetailTable> {
        Vec::new()
    }

    fn answer_pairs(&self) -> Vec<AnswerPairs> {
        Vec::new()
    }
}

/// How a candidate compares with the reference on one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    /// Its logits were compared, and were equal.
    SameLogits,
    /// It did as the reference did, which shows much less.
    SameOutput,
    Different,
}
