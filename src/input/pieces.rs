//! Turning tokens back into text.

use crate::llama::Vocab;
use serde::{Deserialize, Serialize};

/// Every token's bytes, so that results can be shown without a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pieces {
    bytes: Vec<Vec<u8>>,
    pub added_bos: Option<u32>,
}

impl Pieces {
    pub fn of(vocab: Vocab) -> Self {
        Self {
            bytes: (0..vocab.size() as u32)
                .map(|token| vocab.piece(token))
                .collect(),
            added_bos: vocab.added_bos(),
        }
    }
    pub fn text(&self, tokens: &[u32]) -> String {
        let bytes: Vec<u8> = tokens
            .iter()
            .filter_map(|&token| self.bytes.get(token as usize))
            .flatten()
            .copied()
            .collect();
        String::from_utf8_lossy(&bytes).into()
    }
}
