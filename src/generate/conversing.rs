//! Choosing the chat template and the expert profile, for both the chat and the server.

use super::profile::Profile;
use crate::input::template::{self, Template};
use crate::llama::Vocab;
use crate::model::ModelFile;
use crate::spec::Variant;
use crate::{disk, notice};
use anyhow::{Result, ensure};
use serde_json::{Map, Value};
use std::path::PathBuf;

/// Where conversations get their chat template and their expert profile from.
pub struct ConversationSetup {
    /// A template to use in place of the model's own.
    pub template_file: Option<PathBuf>,
    pub template_variables: Map<String, Value>,
    pub profile_file: Option<PathBuf>,
}

impl ConversationSetup {
    /// The chat template that was named, or else the model's own.
    pub fn template(&self, file: &ModelFile, vocab: Vocab) -> Result<Template> {
        let replacement = match &self.template_file {
            Some(path) => Some(disk::text::read(path, template::MAX_BYTES)?),
            None => None,
        };
        Template::of_model(
            file,
            vocab,
            replacement.as_deref(),
            &self.template_variables,
        )
    }

    /// Whether an error of [`Self::template`] says only that the model's own template is absent or
    /// invalid. Such a model can still complete text.
    pub fn only_lacks_template(&self, error: &anyhow::Error) -> bool {
        self.template_file.is_none() && !error.is::<template::Overrun>()
    }

    /// The expert profile, if one was named. Only a paged variant has a use for one.
    pub fn profile(&self, file: &ModelFile, variant: &Variant) -> Result<Option<Profile>> {
        let Some(path) = &self.profile_file else {
            return Ok(None);
        };
        let is_paged = variant.placement.ram.is_some();
        ensure!(is_paged, "--profile has no effect without --ram");
        let profile = Profile::load(path)?;
        if profile.model_sha256 != file.hash()? {
            notice::warn(format!(
                "the profile was made from {}, so it may warm the wrong experts",
                profile.model_name
            ));
        }
        Ok(Some(profile))
    }
}
