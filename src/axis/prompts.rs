//! The prompts, which the trajectory and the perturbation axis share.

use super::choices::flags_that_hold;
use super::preparation::Preparation;
use super::{Choices, Experiment, Material, Portion, Role, Settings, Side, Step};
use crate::backend::{Batching, Content, Group};
use crate::input::omissions::{self, OmissionCounts};
use crate::input::prompts::Prompt;
use crate::input::template::{Template, ThinkingMarkers};
use crate::input::{Question, distinct};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// The kind of portion that holds a group of the prompts.
pub const QUESTIONS: &str = "questions";

/// The prompts as tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompts {
    pub questions: Vec<Question>,
    /// What opens and closes the model's reasoning.
    pub thinking_markers: Vec<ThinkingMarkers>,
    /// Whether the reference's answers come from a file of protocol 1.
    pub answered_under_protocol_1: bool,
}

impl Default for Prompts {
    fn default() -> Self {
        Self {
            questions: Vec::new(),
            thinking_markers: ThinkingMarkers::usual(),
            answered_under_protocol_1: false,
        }
    }
}

pub(super) fn input_flags(choices: &Choices) -> Vec<&'static str> {
    flags_that_hold([
        ("--prompts", choices.prompts.is_some()),
        ("--group-size", choices.group_size.is_some()),
    ])
}

/// Does nothing if another axis has prepared them already.
pub(super) fn prepare(preparation: &mut Preparation) -> Result<()> {
    if !preparation.material.prompts.questions.is_empty() {
        return Ok(());
    }
    preparation.host.announce("the prompts");
    let prompts = &preparation.inputs.prompts;
    let mut questions = Vec::new();
    let mut omitted = OmissionCounts::default();
    for (place, prompt) in prompts.iter().enumerate() {
        questions.push(question(preparation, prompt.clone(), Some(place))?);
        if let Some(template) = preparation.template {
            let found = omissions::find(template, &prompt.conversation(), Template::prompt)?;
            omitted.add(found, &prompt.id);
        }
    }
    let warnings = &mut preparation.warnings;
    warnings.extend(omitted.warnings(prompts.len(), "prompts"));
    warnings.extend(distinct::drop_repeats(&mut questions, "prompts"));
    preparation.material.prompts.questions = questions;
    if let Some(template) = preparation.template {
        preparation.material.prompts.thinking_markers = template.thinking_markers()?;
    } else if prompts.iter().any(|prompt| prompt.context.is_some()) {
        warnings.push(
            "--raw gives only the user's last message, so the prompts' `system`, `tools` and \
             other `messages` are ignored"
                .into(),
        );
    }
    Ok(())
}

/// Puts one prompt through the template and the tokenizer.
pub(super) fn question(
    preparation: &Preparation,
    prompt: Prompt,
    place: Option<usize>,
) -> Result<Question> {
    let rendered = match preparation.template {
        Some(template) => template
            .prompt(&prompt.conversation())
            .with_context(|| format!("prompt {}", prompt.id))?,
        None => prompt.text.clone(),
    };
    let tokens = preparation.vocab.prompt(&rendered)?;
    ensure!(
        !tokens.is_empty(),
        "prompt {} has no tokens after the chat template; use --raw",
        prompt.id
    );
    Ok(Question {
        prompt,
        rendered: preparation.vocab.without_opening(&rendered).into(),
        tokens,
        place,
    })
}

/// An older reference file may hold equal prompts.
pub(super) fn adopt(saved: &Material, material: &mut Material) -> Vec<String> {
    material.prompts = saved.prompts.clone();
    Vec::from_iter(distinct::warning_for(
        &material.prompts.questions,
        "prompts",
    ))
}

/// Divides questions into the groups that are decoded together.
pub(super) fn groups(
    kind: &'static str,
    questions: &[Question],
    material: &Material,
    settings: &Settings,
) -> Vec<Portion> {
    let mut portions = Vec::new();
    for (number, questions) in questions.chunks(settings.group_size.get()).enumerate() {
        let first = &questions[0].prompt.id;
        let last = &questions[questions.len() - 1].prompt.id;
        let in_words = format!("the answers to prompts {first} to {last}");
        let group = Group {
            questions: questions.to_vec(),
            n_predict: settings.n_predict,
            follows_protocol_1: material.prompts.answered_under_protocol_1,
            shares_prefix: settings.shared_prefix,
            is_graded: false,
        };
        portions.push(Portion::new(kind, number, in_words, Content::Group(group)));
    }
    portions
}

/// The reference records its answers. Every other side goes along them, or else answers freely.
pub(super) fn following_steps(side: Side, experiment: &Experiment) -> Vec<Step> {
    let step = |group| match side.role {
        Role::Reference => Step::record(group),
        _ if !side.capabilities.teacher_forcing => Step::answer(group),
        Role::Floor => Step::compare(group, Batching::InOnePiece),
        Role::Cell(_) => Step::compare(group, Batching::AsRecorded),
    };
    experiment.ids_of(QUESTIONS).map(step).collect()
}

/// The steps that give a side's own answers.
pub(super) fn own_answer_steps(side: Side, experiment: &Experiment) -> Vec<Step> {
    // The reference's recorded answers are its own.
    if side.role == Role::Reference {
        return following_steps(side, experiment);
    }
    experiment.ids_of(QUESTIONS).map(Step::answer).collect()
}
