//! The perturbation axis: whether small changes to a prompt move the candidate more than the
//! reference.

mod change;
mod declared;
mod findings;
mod record;
mod sections;
mod summary;

pub use change::Change;
pub use record::{Perturbation, PerturbedPair};

use super::preparation::Preparation;
use super::prompts::{self, QUESTIONS, own_answer_steps};
use super::result::AnyResult;
use super::{
    Axis, Choices, Declared, Experiment, Lineup, Material, Measured, Portion, Results, Settings,
    Side, Step,
};
use crate::document::plot::Plot;
use crate::input::Question;
use crate::input::distinct::Unit;
use crate::input::prompts::Prompt;
use crate::seeded;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use summary::Answers;

/// The kind of portion that holds a group of the changed prompts.
pub const TWINS: &str = "twins";

/// A prompt with one small change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    /// The index of the question that it was made from.
    pub of: usize,
    pub change: Change,
    pub question: Question,
}

pub struct PerturbationAxis;

impl Axis for PerturbationAxis {
    fn input_flags(&self, choices: &Choices) -> Vec<&'static str> {
        prompts::input_flags(choices)
    }

    fn prepare(&self, preparation: &mut Preparation) -> Result<()> {
        prompts::prepare(preparation)?;
        preparation.host.announce("the prompts");
        preparation.material.twins = twins(preparation)?;
        Ok(())
    }

    fn adopt(
        &self,
        saved: &Material,
        material: &mut Material,
        _: &Settings,
        _: &str,
    ) -> Vec<String> {
        material.twins = saved.twins.clone();
        prompts::adopt(saved, material)
    }

    fn portions(&self, material: &Material, settings: &Settings) -> Vec<Portion> {
        let changed: Vec<Question> = material
            .twins
            .iter()
            .map(|twin| twin.question.clone())
            .collect();
        let mut portions =
            prompts::groups(QUESTIONS, &material.prompts.questions, material, settings);
        portions.extend(prompts::groups(TWINS, &changed, material, settings));
        portions
    }

    fn steps(&self, side: Side, experiment: &Experiment) -> Vec<Step> {
        let mut steps = own_answer_steps(side, experiment);
        steps.extend(twin_steps(experiment));
        steps
    }

    fn summarise(&self, measured: &Measured, results: &mut Results) -> Result<()> {
        let reference = answers(&measured.reference())?;
        let candidate = answers(measured)?;
        results.perturbation = summary::summarise(&reference, &candidate, measured.experiment);
        Ok(())
    }

    fn result<'a>(&self, results: &'a Results) -> &'a dyn AnyResult {
        &results.perturbation
    }

    fn result_mut<'a>(&self, results: &'a mut Results) -> &'a mut dyn AnyResult {
        &mut results.perturbation
    }

    fn declared(&self) -> &'static Declared {
        &declared::DECLARED
    }

    fn plots(&self, lineup: &Lineup) -> Vec<Plot> {
        Vec::from_iter(sections::added_drift(lineup))
    }
}

fn twins(preparation: &Preparation) -> Result<Vec<Twin>> {
    let mut twins = Vec::new();
    for (of, original) in preparation.material.prompts.questions.iter().enumerate() {
        // A change that the template or the tokenizer undoes would count as perfect steadiness.
        let mut seen = HashSet::from([original.identity()]);
        let prompt = &original.prompt;
        for change in Change::ALL {
            let purpose = format!("{} {}", change.name(), prompt.text);
            let mut rng = seeded::stream(preparation.settings.seed, &purpose);
            let Some(text) = change.apply(&prompt.text, &mut rng) else {
                continue;
            };
            let changed = Prompt {
                text,
                ..prompt.clone()
            };
            let question = prompts::question(preparation, changed, original.place)?;
            if seen.insert(question.identity()) {
                twins.push(Twin {
                    of,
                    change,
                    question,
                });
            }
        }
    }
    Ok(twins)
}

fn twin_steps(experiment: &Experiment) -> Vec<Step> {
    experiment.ids_of(TWINS).map(Step::answer).collect()
}

fn answers(measured: &Measured) -> Result<Answers> {
    let experiment = measured.experiment;
    Ok(Answers {
        to_questions: measured.joined(&own_answer_steps(measured.side, experiment))?,
        to_twins: measured.joined(&twin_steps(experiment))?,
    })
}
