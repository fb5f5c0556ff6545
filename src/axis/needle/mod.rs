//! The needle axis: whether a fact deep in the context is still found.

mod declared;
mod findings;
mod flags;
pub mod haystack;
mod record;
mod sections;
mod summary;

pub use flags::{NeedleFlags, NeedleGrid};
pub use haystack::Trial;
pub use record::{Needle, Tally};

use super::preparation::Preparation;
use super::result::AnyResult;
use super::{
    Axis, Choices, Declared, Experiment, Lineup, Material, Measured, Portion, Results, Scope,
    Settings, Side, Step,
};
use crate::backend::{Capabilities, Content, Stem, Stems};
use crate::document::plot::Plot;
use crate::input::distinct;
use anyhow::Result;

/// The kind of portion that holds all trials of one length.
pub const NEEDLES: &str = "needles";
/// Tokens that the model may write in answer.
const ANSWER_ROOM: usize = 24;
/// Matches an answer that has got as far as a whole number.
const ANSWERED: &str = r"[0-9]([^0-9,]|,[^0-9])";

pub struct NeedleAxis;

impl Axis for NeedleAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        choices.of_axes.needle.typed()
    }

    fn doubts_about_flags(&self, choices: &Choices) -> Vec<String> {
        Vec::from_iter(choices.of_axes.needle.doubt())
    }

    fn clashing_flag(
        &self,
        choices: &Choices,
        ours: &Settings,
        fixed: &Settings,
    ) -> Option<&'static str> {
        choices
            .of_axes
            .needle
            .clash(&ours.of_axes.needle, &fixed.of_axes.needle)
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        let Preparation {
            vocab,
            inputs,
            settings,
            template,
            ..
        } = *preparation;
        preparation.host.announce("the haystack");
        let given = inputs.of_axes.haystack.as_deref();
        let mut by_length = haystack::trials(
            given,
            vocab,
            template,
            &settings.of_axes.needle,
            settings.seed,
        )?;
        for trials in &mut by_length {
            preparation
                .warnings
                .extend(distinct::drop_repeats(trials, "needle trials"));
        }
        preparation.material.needles = by_length;
        Ok(())
    }

    fn adopt(
        &self,
        saved: &Material,
        material: &mut Material,
        _: &Settings,
        _: &str,
    ) -> Vec<String> {
        material.needles = saved.needles.clone();
        let trials = material.needles.iter().flatten();
        Vec::from_iter(distinct::warning_for(trials, "needle trials"))
    }

    fn portions(&self, material: &Material, _: &Settings) -> Vec<Portion> {
        let mut portions = Vec::new();
        for (number, trials) in material.needles.iter().enumerate() {
            let length = trials.first().map_or(0, |trial| trial.tokens.len());
            let in_words = format!("the needles in {length} tokens");
            portions.push(Portion::new(
                NEEDLES,
                number,
                in_words,
                Content::Stems(stems(trials)),
            ));
        }
        portions
    }

    fn obstacle(&self, side: Capabilities, _: &Material) -> Option<&'static str> {
        (!side.continues_texts)
            .then_some("it answers only conversations, and a needle's answer is started for it")
    }

    fn steps(&self, _: Side, experiment: &Experiment) -> Vec<Step> {
        experiment.ids_of(NEEDLES).map(Step::answer).collect()
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let steps = self.steps(measured.side, measured.experiment);
        let reference = measured.reference().joined(&steps)?;
        let candidate = measured.joined(&steps)?;
        results.needle = summary::summarise(&reference, &candidate, measured.experiment)?;
        Ok(())
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.needle
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.needle
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        let needle = scope
            .candidates
            .iter()
            .find_map(|results| results.needle.ran())?;
        let longest = needle.cells.iter().map(|cell| cell.length).max()?;
        Some(format!("needles in up to {longest} tokens"))
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        Vec::from_iter(sections::grid(lineup))
    }
}

/// Trials as a backend takes them.
pub fn stems(trials: &[Trial]) -> Stems {
    let stem = |trial: &Trial| Stem {
        tokens: trial.tokens.clone(),
        continuations: vec![trial.answer.clone()],
    };
    Stems {
        stems: trials.iter().map(stem).collect(),
        n_predict: ANSWER_ROOM,
        stop_pattern: Some(ANSWERED.into()),
    }
}
