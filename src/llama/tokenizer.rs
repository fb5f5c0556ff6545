//! The tokenizer of a model that the linked llama.cpp may not know, such as a fork's.

use crate::llama::{Load, Model};
use crate::model::ModelFile;
use crate::model::gguf::{Metadata, Writer};
use crate::spec::Variant;
use anyhow::Result;
use std::rc::Rc;

/// Loads a copy of the vocabulary alone, so that neither the architecture nor any tensor's type
/// matters.
pub fn load(model: &ModelFile) -> Result<Rc<Model>> {
    let entries = &model.metadata.entries;
    let kept = entries
        .iter()
        .filter(|(key, _)| key.starts_with("tokenizer.") || key == "general.name");
    load_vocabulary(Metadata {
        entries: kept.cloned().collect(),
    })
}

fn load_vocabulary(mut metadata: Metadata) -> Result<Rc<Model>> {
    // Any architecture that llama.cpp knows will do.
    metadata.set("general.architecture", "llama");
    let copy = tempfile::NamedTempFile::new()?;
    Writer::start(copy.as_file(), &metadata, Vec::new())?;
    Model::load(copy.path(), &Variant::default(), Load::Vocabulary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gguf::{Kind, Value};

    // GGUF's kinds of token.
    const NORMAL: i32 = 1;
    const UNKNOWN: i32 = 2;
    const CONTROL: i32 = 3;
    const BYTE: i32 = 6;

    /// A SentencePiece vocabulary that spells every word byte by byte.
    fn sentencepiece() -> Rc<Model> {
        let mut tokens = ["<unk>", "<s>", "</s>", "▁"].map(String::from).to_vec();
        let mut kinds = [UNKNOWN, CONTROL, CONTROL, NORMAL]
            .map(Value::from)
            .to_vec();
        for byte in 0..=u8::MAX {
            tokens.push(format!("<0x{byte:02X}>"));
            kinds.push(BYTE.into());
        }
        let mut metadata = Metadata::default();
        metadata.set("tokenizer.ggml.model", "llama");
        metadata.set("tokenizer.ggml.tokens", Value::texts(&tokens));
        metadata.set("tokenizer.ggml.token_type", Value::Array(Kind::I32, kinds));
        load_vocabulary(metadata).unwrap()
    }

    #[test]
    fn sentencepiece_adds_its_space_to_a_prompt_but_not_to_a_fragment() {
        let model = sentencepiece();
        let vocab = model.vocab();
        let parts = [
            vocab.prompt("walk").unwrap(),
            vocab.fragment("ing", true).unwrap(),
            vocab.fragment(" on", false).unwrap(),
        ];
        assert_eq!(vocab.text(&parts.concat()), "<s> walking on");
    }
}
