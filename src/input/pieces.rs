//! Turning tokens back into text, and comparing lists of them.

use crate::llama::Vocab;
use serde::{Deserialize, Serialize};

/// Every token's bytes, so that results can be shown without a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pieces {
    /// Indexed by token.
    bytes: Vec<Vec<u8>>,
    /// The opening token that the tokenizer puts before every text, if it adds one.
    pub added_bos: Option<u32>,
}

/// How many tokens both lists start with.
pub fn shared_start(tokens: &[u32], other: &[u32]) -> usize {
    let pairs = tokens.iter().zip(other);
    pairs.take_while(|(one, other)| one == other).count()
}

impl Pieces {
    /// Copies the bytes of every token out of a model's vocabulary.
    pub fn of(vocab: Vocab) -> Self {
        let tokens = 0..vocab.size() as u32;
        Self {
            bytes: tokens.map(|token| vocab.piece(token)).collect(),
            added_bos: vocab.added_bos(),
        }
    }

    /// A vocabulary in which token `i` is `texts[i]`, and which adds no opening token.
    #[cfg(test)]
    pub fn of_texts(texts: &[&str]) -> Self {
        Self {
            bytes: texts.iter().map(|text| text.as_bytes().to_vec()).collect(),
            added_bos: None,
        }
    }

    /// Empty for an unknown token.
    pub fn bytes_of(&self, token: u32) -> &[u8] {
        self.bytes.get(token as usize).map_or(&[], Vec::as_slice)
    }

    /// The text that the tokens spell. Unknown tokens are left out, and broken UTF-8 is replaced.
    pub fn text(&self, tokens: &[u32]) -> String {
        String::from_utf8_lossy(&self.joined(tokens)).into()
    }

    /// As [`Self::text`], but the bytes of a partial character show as `<0xE2>`.
    pub fn spelled(&self, tokens: &[u32]) -> String {
        let mut text = String::new();
        for chunk in self.joined(tokens).utf8_chunks() {
            text += chunk.valid();
            text.extend(chunk.invalid().iter().map(|byte| format!("<0x{byte:02X}>")));
        }
        text
    }

    fn joined(&self, tokens: &[u32]) -> Vec<u8> {
        tokens
            .iter()
            .flat_map(|&token| self.bytes_of(token))
            .copied()
            .collect()
    }
}
