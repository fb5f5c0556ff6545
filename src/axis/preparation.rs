//! Tokenizes all of a run's texts once, with the reference's vocabulary and chat template.

use super::{AxisInputs, Material, Settings};
use crate::input::corpus::Corpus;
use crate::input::prompts::Prompt;
use crate::input::template::Template;
use crate::input::{Census, Pieces};
use crate::llama::Vocab;
use crate::model::ModelFile;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// A run's texts, as they were read from the user's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub corpus: Corpus,
    pub prompts: Vec<Prompt>,
    /// In place of the model's.
    pub chat_template: Option<String>,
    pub of_axes: AxisInputs,
}

/// What tokenizing gives.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub material: Material,
    pub pieces: Pieces,
    pub warnings: Vec<String>,
}

/// What the process that tokenizes can do for the work.
pub trait Host {
    /// Told what is tokenized next, so that a crash can be put down to it.
    fn announce(&self, _what: &str) {}

    /// The corpus's census, which `take` makes unless an earlier run left it.
    fn census(&self, take: &dyn Fn() -> Result<Census>) -> Result<Census> {
        take()
    }
}

/// What an axis tokenizes with, and where it puts the result.
pub struct Preparation<'a> {
    pub model: &'a ModelFile,
    pub vocab: Vocab<'a>,
    pub inputs: &'a Inputs,
    pub settings: &'a Settings,
    pub host: &'a dyn Host,
    /// `None` for an axis that does not use it.
    pub template: Option<&'a Template>,
    pub material: &'a mut Material,
    pub warnings: &'a mut Vec<String>,
}

pub fn prepare(
    model: &ModelFile,
    vocab: Vocab,
    inputs: &Inputs,
    settings: &Settings,
    host: &dyn Host,
) -> Result<Prepared> {
    let mut template = None;
    if settings
        .running_axes()
        .any(|name| name.axis().uses_template(inputs, settings))
    {
        let given = inputs.chat_template.as_deref();
        template = Some(Template::of_model(
            model,
            vocab,
            given,
            &settings.chat_template_kwargs,
        )?);
    }
    let mut material = Material::default();
    let mut warnings = idle_template_flags(template.as_ref(), inputs, settings);
    for name in settings.running_axes() {
        let axis = name.axis();
        let uses_template = axis.uses_template(inputs, settings);
        axis.prepare(&mut Preparation {
            model,
            vocab,
            inputs,
            settings,
            host,
            template: if uses_template {
                template.as_ref()
            } else {
                None
            },
            material: &mut material,
            warnings: &mut warnings,
        })?;
    }
    Ok(Prepared {
        material,
        pieces: Pieces::of(vocab),
        warnings,
    })
}

fn idle_template_flags(
    template: Option<&Template>,
    inputs: &Inputs,
    settings: &Settings,
) -> Vec<String> {
    let mut warnings = Vec::new();
    // Under a reference file nothing is tokenized, and its own settings are in force.
    if settings.axes.is_empty() {
        return warnings;
    }
    for name in settings.chat_template_kwargs.keys() {
        match template {
            Some(template) if template.reads(name) => {}
            Some(_) => warnings.push(format!(
                "the chat template never reads `{name}`, \
                 so that entry of --chat-template-kwargs has no effect"
            )),
            None => warnings.push(format!(
                "`{name}` in --chat-template-kwargs has no effect, \
                 since nothing goes through the chat template"
            )),
        }
    }
    if template.is_none() && inputs.chat_template.is_some() {
        warnings.push(
            "--chat-template has no effect, since nothing goes through the chat template".into(),
        );
    }
    warnings
}
