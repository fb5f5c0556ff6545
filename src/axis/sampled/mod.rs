//! The sampled axis: the candidate draws answers, and the reference scores those very tokens.
//!
//! It is how a server is measured, which tells only of the tokens that it writes. It has no score.

mod answers;
mod declared;
mod findings;
mod flaws;
mod record;
mod sections;
mod summary;

pub use declared::{SAME_TOP_LIMIT, withheld};
pub use record::Sampled;

use super::preparation::Preparation;
use super::prompts::{self, QUESTIONS};
use super::result::AnyResult;
use super::{
    Action, Axis, AxisResult, Choices, Declared, Experiment, Lineup, Material, Measured, Named,
    NamedFrame, Portion, Results, Role, Scope, Settings, Side, Step,
};
use crate::backend::{Capabilities, Detail, Rescored, Sample};
use crate::document::plot::Plot;
use answers::Exchange;
use anyhow::Result;

pub struct SampledAxis;

impl Axis for SampledAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        prompts::input_flags(choices)
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        prompts::prepare(preparation)
    }

    fn can_be_saved(&self) -> bool {
        false
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        prompts::groups(QUESTIONS, &material.prompts.questions, material, settings)
    }

    fn obstacle(&self, side: Capabilities, _: &Material) -> Option<&'static str> {
        (!side.sampling).then_some(
            "its programs do not tell what they drew; run its llama-server, and give url=",
        )
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        if side.role == Role::Reference {
            return Vec::new();
        }
        [Action::Sample, Action::Rescore]
            .into_iter()
            .flat_map(|action| steps_to(action, experiment))
            .collect()
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let experiment = measured.experiment;
        let samples: Vec<Sample> = measured.joined(&steps_to(Action::Sample, experiment))?;
        let rescored: Vec<Rescored> = measured.joined(&steps_to(Action::Rescore, experiment))?;
        let questions = experiment.material.prompts.questions.iter();
        let mut exchanges = Vec::new();
        for (question, (sample, rescored)) in questions.zip(samples.iter().zip(&rescored)) {
            exchanges.push(Exchange::new(question, sample, rescored)?);
        }
        let is_server = measured.side.capabilities.detail == Detail::LikeliestTokens;
        results.sampled = AxisResult::Ok(summary::summarise(
            &exchanges,
            is_server,
            &experiment.pieces,
        )?);
        Ok(())
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.sampled
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.sampled
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn unjudged_advice(&self, _: &[&Results]) -> Option<&'static str> {
        Some("the sampled answers (add --max-reverse-kld)")
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        sections::scope(scope)
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        Vec::from_iter(sections::by_step(lineup))
    }

    fn frames(&self, sides: &[Named]) -> Result<Vec<NamedFrame>> {
        Ok(vec![sections::frame_of_answers(sides)?])
    }
}

fn steps_to(action: Action, experiment: &Experiment) -> Vec<Step> {
    experiment
        .ids_of(QUESTIONS)
        .map(|portion| Step { portion, action })
        .collect()
}
