//! What a run's record says of where its figures come from.

use super::{Run, environment};
use crate::disk::digest;
use crate::input::{Question, corpus};
use crate::model::ModelFile;
use crate::record::{ModelIdentity, Provenance, TextIdentity};
use crate::wording::without_home;
use anyhow::Result;
use serde_json::{Value, json};
use std::time::SystemTime;

impl Run {
    pub(super) fn provenance(&self) -> Result<Provenance> {
        let mut variables = environment::kept();
        for value in variables.values_mut() {
            *value = without_home(value);
        }
        let mut provenance = Provenance {
            refract: env!("CARGO_PKG_VERSION").into(),
            created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command: self.request.command.clone(),
            sources: self.request.sources.clone(),
            model: identity_of(&self.plan.reference_model)?,
            tested_model: None,
            corpus: self.corpus_identity(),
            prompts: self.prompts_identity(),
            environment: variables,
            chunk_passes: self.chunk_passes,
            model_loads: self.request.executor.is_local().then(|| self.crew.loads()),
            reference_file_sha256: None,
            no_cache: self.request.no_cache,
        };
        if let Some(file) = &self.request.reference_file {
            file.put_into(&mut provenance);
        }
        let named = &self.request.model;
        let is_tested = self
            .plan
            .cells
            .iter()
            .any(|cell| cell.variant.source.model.is_none());
        if is_tested && named.hash()? != provenance.model.sha256 {
            provenance.tested_model = Some(identity_of(named)?);
        }
        Ok(provenance)
    }

    fn corpus_identity(&self) -> Option<TextIdentity> {
        let cut = &self.experiment.material.corpus;
        if cut.chunks.is_empty() {
            return None;
        }
        let files = cut.origins.iter().map(|origin| origin.file.as_str());
        Some(TextIdentity {
            name: without_home(&corpus::name_of(files)),
            sha256: self.corpus_hashes.sha256.clone(),
            earlier_sha256: self.corpus_hashes.earlier_sha256.clone(),
            tokens: cut.tokens,
        })
    }

    fn prompts_identity(&self) -> Option<TextIdentity> {
        let questions = &self.experiment.material.prompts.questions;
        if questions.is_empty() {
            return None;
        }
        let asked: Vec<Value> = questions.iter().map(as_asked).collect();
        Some(TextIdentity {
            name: self.request.prompts_name.clone(),
            sha256: digest::of_value(&asked),
            earlier_sha256: None,
            tokens: Some(questions.iter().map(|question| question.tokens.len()).sum()),
        })
    }
}

/// Before the chat template, and without its id.
fn as_asked(question: &Question) -> Value {
    match &question.prompt.context {
        Some(conversation) => json!(conversation),
        None => json!(question.prompt.text),
    }
}

fn identity_of(model: &ModelFile) -> Result<ModelIdentity> {
    Ok(ModelIdentity {
        name: model.name(),
        sha256: model.hash()?,
        architecture: model.architecture().into(),
        parameters: model.parameters(),
        trained_ctx: model.trained_context(),
        quantized: model.is_quantized(),
    })
}
