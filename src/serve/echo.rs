//! A prompt echoed as the client sent it, without what the tokenizer put before it.

use super::request::Prompt;
use crate::generate::ScoredToken;
use crate::llama::Vocab;

/// What remains to be done about echoing one choice's prompt.
pub struct Echo {
    /// The prompt's text, until it has been sent.
    text: Option<String>,
    /// Bytes of the prompt's first tokens that are no part of the client's text.
    added_bytes: usize,
}

impl Echo {
    /// For a request that asks for no echo.
    pub fn none() -> Self {
        Self {
            text: None,
            added_bytes: 0,
        }
    }

    /// The echo of `prompt`, which was tokenized as `tokens`.
    pub fn of(prompt: &Prompt, tokens: &[u32], vocab: Vocab) -> Self {
        let spelled = vocab.text(tokens);
        let Prompt::Text(text) = prompt else {
            return Self {
                text: Some(spelled),
                added_bytes: 0,
            };
        };
        let added_bytes = match spelled.strip_suffix(text.as_str()) {
            // The opening token, and the space that SentencePiece puts before the first word.
            Some(added) => added.len(),
            // The tokens do not spell the text exactly, so only their opening can be told apart.
            None => spelled.len() - vocab.without_opening(&spelled).len(),
        };
        Self {
            text: Some(text.clone()),
            added_bytes,
        }
    }

    /// The text to send before the answer. Only the first call gives it.
    pub fn take_text(&mut self) -> Option<String> {
        self.text.take()
    }

    /// Cuts the next token down to what it spells of the client's text. `None` for a token that
    /// the tokenizer added whole.
    pub fn trim_added(&mut self, mut token: ScoredToken) -> Option<ScoredToken> {
        let hidden_bytes = self.added_bytes.min(token.bytes.len());
        self.added_bytes -= hidden_bytes;
        token.bytes.drain(..hidden_bytes);
        if hidden_bytes > 0 && token.bytes.is_empty() {
            return None;
        }
        Some(token)
    }
}
