//! A prompt echoed as the client sent it, without what the tokenizer put before it.

use super::request::Prompt;
use crate::generate::ScoredToken;
use crate::llama::Vocab;

pub struct Echo {
    /// Until it has been sent.
    text: Option<String>,
    /// Bytes of the prompt's first tokens that are no part of the client's text.
    added_bytes: usize,
}

impl Echo {
    pub fn none() -> Self {
        Self {
            text: None,
            added_bytes: 0,
        }
    }

    pub fn of(prompt: &Prompt, tokens: &[u32], vocab: Vocab) -> Self {
        let spelled = vocab.text(tokens);
        let Prompt::Text(text) = prompt else {
            return Self {
                text: Some(spelled),
                added_bytes: 0,
            };
        };
        // The opening token, and the space that SentencePiece puts before the first word.
        let opening_bytes = spelled.len() - vocab.without_opening(&spelled).len();
        let added_bytes = spelled
            .strip_suffix(text.as_str())
            .map_or(opening_bytes, str::len);
        Self {
            text: Some(text.clone()),
            added_bytes,
        }
    }

    pub fn take_text(&mut self) -> Option<String> {
        self.text.take()
    }

    /// A token as far as it spells the client's text. `None` for one that the tokenizer added.
    pub fn shown(&mut self, mut token: ScoredToken) -> Option<ScoredToken> {
        let hidden = self.added_bytes.min(token.bytes.len());
        self.added_bytes -= hidden;
        token.bytes.drain(..hidden);
        (hidden == 0 || !token.bytes.is_empty()).then_some(token)
    }
}
