//! A prompt as the model is given it.

use super::prompts::Prompt;
use serde::{Deserialize, Serialize};

/// A prompt after the chat template and the tokenizer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub prompt: Prompt,
    /// The chat template's text, without an opening token that the tokenizer adds itself.
    pub rendered: String,
    pub tokens: Vec<u32>,
    /// The prompt's place in its file, from 0. Older reference files hold every prompt of the
    /// file, and do not store this.
    #[serde(default)]
    pub place: Option<usize>,
}
