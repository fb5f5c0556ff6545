//! The trajectory axis: how far a candidate's greedy answers follow the reference's.

mod declared;
mod findings;
mod record;
mod sections;
mod summary;

pub use record::{FreeAnswer, PromptValues, Trajectory};

use super::preparation::Preparation;
use super::prompts::{self, QUESTIONS, following_steps, own_answer_steps};
use super::result::AnyResult;
use super::{
    Axis, AxisName, AxisResult, Choices, Declared, Experiment, Lineup, Material, Measured, Named,
    NamedFrame, Portion, Results, Role, Scope, Settings, Side, Step,
};
use crate::backend::Answer;
use crate::document::plot::Plot;
use crate::wording::count;
use anyhow::Result;
use summary::Answers;

pub struct TrajectoryAxis;

impl Axis for TrajectoryAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        let mut flags = prompts::input_flags(choices);
        flags.extend(choices.free_answers.then_some("--free-answers"));
        flags
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        prompts::prepare(preparation)
    }

    fn adopt(
        &self,
        saved: &Material,
        material: &mut Material,
        _: &Settings,
        _: &str,
    ) -> Vec<String> {
        prompts::adopt(saved, material)
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        prompts::groups(QUESTIONS, &material.prompts.questions, material, settings)
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        let mut steps = Vec::new();
        if answers_freely(side.role, &experiment.settings) {
            steps = own_answer_steps(side, experiment);
        }
        steps.extend(following_steps(side, experiment));
        steps
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let experiment = measured.experiment;
        let role = measured.side.role;
        let mut free = None;
        if answers_freely(role, &experiment.settings) {
            free = Some(measured.joined(&own_answer_steps(measured.side, experiment))?);
        }
        let answers = Answers {
            reference: followed(&measured.reference())?,
            followed: followed(measured)?,
            free,
        };
        results.trajectory = AxisResult::Ok(summary::summarise(&answers, experiment)?);
        Ok(())
    }

    fn doubts_about_reference(&self, measured: &Measured, _: &[&Results]) -> Result<Vec<String>> {
        let unfinished = unfinished_thoughts(&followed(measured)?, measured.experiment);
        if unfinished == 0 {
            return Ok(Vec::new());
        }
        Ok(vec![format!(
            "the reference never finished thinking in {}, so only its reasoning is compared there; \
             raise --n-predict, or pass --chat-template-kwargs '{{\"enable_thinking\":false}}'",
            count(unfinished, "answer")
        )])
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.trajectory
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.trajectory
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn unjudged_advice(&self, candidates: &[&Results]) -> Option<&'static str> {
        let mut measured = candidates
            .iter()
            .filter_map(|results| results.trajectory.ok());
        let has_decode_kld = measured.any(|trajectory| trajectory.mean_kld.is_some());
        has_decode_kld.then_some("decoding (add --max-decode-kld)")
    }

    fn scope(&self, scope: &Scope) -> Option<String> {
        sections::scope(scope)
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        sections::plots(lineup)
    }

    fn frames(&self, sides: &[Named]) -> Result<Vec<NamedFrame>> {
        Ok(vec![sections::frame_of_prompts(sides)?])
    }
}

/// Free answers are recorded on request, and where the perturbation axis needs them anyway.
fn answers_freely(role: Role, settings: &Settings) -> bool {
    let is_requested = settings.free_answers && role != Role::Floor;
    is_requested || settings.runs(AxisName::Perturbation)
}

/// A side's choices along the reference's answers; for the reference, those answers.
fn followed(measured: &Measured) -> Result<Vec<Answer>> {
    let experiment = measured.experiment;
    let mut answers: Vec<Answer> = measured.joined(&following_steps(measured.side, experiment))?;
    // An older reference file does not say which answers ended. Their text lacks the closing token.
    for answer in answers
        .iter_mut()
        .filter(|answer| !answer.frames.is_empty())
    {
        answer.ended |= experiment.pieces.text(&answer.tokens) != answer.text;
    }
    Ok(answers)
}

/// How many of the reference's answers were still thinking when they ran out of tokens.
fn unfinished_thoughts(answers: &[Answer], experiment: &Experiment) -> usize {
    let prompts = &experiment.material.prompts;
    let mut unfinished = 0;
    for (question, answer) in prompts.questions.iter().zip(answers) {
        let mut markers = prompts.thinking_markers.iter();
        if markers.any(|markers| markers.is_open_after(&question.rendered, &answer.text)) {
            unfinished += 1;
        }
    }
    unfinished
}
