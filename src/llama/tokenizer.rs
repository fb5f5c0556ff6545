//! The tokenizer of a model that the linked llama.cpp may not know, such as a fork's.

use crate::llama::{Load, Model};
use crate::model::ModelFile;
use crate::model::gguf::{Metadata, Writer};
use anyhow::Result;
use std::rc::Rc;

/// Loads a copy of the vocabulary alone, so that neither the architecture nor a tensor's type matters.
pub fn load(model: &ModelFile) -> Result<Rc<Model>> {
    let kept = model
        .metadata
        .0
        .iter()
        .filter(|(key, _)| key.starts_with("tokenizer.") || key == "general.name");
    let mut metadata = Metadata(kept.cloned().collect());
    metadata.set("general.architecture", "llama");
    let copy = tempfile::NamedTempFile::new()?;
    Writer::start(copy.as_file(), &metadata, Vec::new())?;
    Model::load(copy.path(), &Default::default(), Load::Vocabulary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gguf::{Kind, Value};

    #[test]
    fn sentencepiece_adds_its_space_to_a_prompt_but_not_to_a_fragment() {
        let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6));
        let named = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("▁", 1)]
            .map(|(text, kind)| (text.to_string(), kind));
        let (tokens, kinds): (Vec<String>, Vec<i32>) = named.into_iter().chain(bytes).unzip();
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", "llama");
        metadata.set("tokenizer.ggml.model", "llama");
        metadata.set("tokenizer.ggml.tokens", Value::texts(&tokens));
        metadata.set(
            "tokenizer.ggml.token_type",
            Value::Array(Kind::I32, kinds.into_iter().map(Into::into).collect()),
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        Writer::start(file.as_file(), &metadata, Vec::new()).unwrap();
        let model = Model::load(file.path(), &Default::default(), Load::Vocabulary).unwrap();
        let vocab = model.vocab();
        let parts = [
            vocab.prompt("walk"),
            vocab.fragment("ing", true),
            vocab.fragment(" on", false),
        ];
        assert_eq!(
            vocab.text(&parts.map(Result::unwrap).concat()),
            "<s> walking on"
        );
    }
}
