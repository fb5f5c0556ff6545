//! The tokenizer of a model that the linked llama.cpp may not know, such as a fork's.

use super::ModelFile;
use super::gguf::{Metadata, Writer};
use crate::llama::{Load, Model};
use anyhow::Result;
use std::rc::Rc;

/// Loads a copy of the vocabulary alone, so that neither the architecture nor a tensor's type matters.
pub fn load(model: &ModelFile) -> Result<Rc<Model>> {
    let kept =
        model.metadata.0.iter().filter(|(key, _)| key.starts_with("tokenizer.") || key == "general.name");
    let mut metadata = Metadata(kept.cloned().collect());
    metadata.set("general.architecture", "llama");
    let copy = tempfile::NamedTempFile::new()?;
    Writer::start(copy.as_file(), &metadata, Vec::new())?;
    Model::load(copy.path(), &Default::default(), Load::Vocabulary)
}
