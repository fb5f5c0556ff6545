//! A run's texts as tokens.

use super::distinct;
use super::haystack::Trial;
use super::perturb::Change;
use super::prompts::Prompt;
use super::template::ThinkingMarkers;
use super::{Chunk, Origin};
use crate::llama::Vocab;
use serde::{Deserialize, Serialize};

/// What every variant is given. Reference files store it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Material {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<Origin>,
    /// `None` where only the start of a long document was tokenized.
    pub corpus_tokens: Option<usize>,
    pub questions: Vec<Question>,
    pub twins: Vec<Twin>,
    pub needles: Vec<Vec<Trial>>,
    #[serde(default = "ThinkingMarkers::usual")]
    pub thinking_markers: Vec<ThinkingMarkers>,
}

impl Material {
    /// For material that was not made here, and so may still hold equal units.
    pub fn warnings_of_repeats(&self) -> Vec<String> {
        let warnings = [
            distinct::warning_for(&self.chunks, "chunks"),
            distinct::warning_for(&self.questions, "prompts"),
            distinct::warning_for(self.needles.iter().flatten(), "needle trials"),
        ];
        warnings.into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub prompt: Prompt,
    /// After the chat template, without an opening token that the tokenizer adds itself.
    pub rendered: String,
    pub tokens: Vec<u32>,
    /// The prompt's place in its file, from 0. Older reference files hold every prompt, and do not say.
    #[serde(default)]
    pub place: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twin {
    /// The index of the question that it was made from.
    pub of: usize,
    pub change: Change,
    pub question: Question,
}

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
